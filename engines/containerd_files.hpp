// containerd's configuration as it reads it: a root file, its imports, and their versions.
#pragma once

#include "common/versions.hpp"
#include "engines/handlers.hpp"

namespace nvshim::engines::containerd {

// Where a node keeps the files, and which of them are ours to edit.
struct Layout {
  std::string root;
  std::string drop_in;             // empty to edit the root
  bool root_is_generated = false;  // by a distribution, at every start
  bool is_k0s = false;             // k0s merges drop-ins itself, key by key.
  std::optional<std::string> program;
};

// Recognises k3s, RKE2, MicroK8s and k0s.
Layout find_layout(const Registration& registration);

// Returns the root and then its imports, in the order that containerd loads them. `edits` stand in
// for what is on disk.
std::vector<File> load_files(const std::string& root, const std::vector<FileEdit>& edits = {});
Json document_of(const File& file);
Strings imports_of(const File& file);
bool import_covers(const std::string& pattern, const std::string& importer,
                   const std::string& path);

// A file that names no version has version 1.
int version_of(const Json& document);
int version_of(const File& file);
// Returns the key of the table of CRI's runtime settings.
Strings cri_key(int version);
// Merges the files' CRI tables. With `last_table_wins`, as in 1.x, a table replaces earlier ones.
Json effective_cri(const std::vector<File>& files, bool last_table_wins);
bool cri_is_disabled(const std::vector<File>& files);

std::optional<Version> release_of(const std::string& program);
// Returns what `config dump` makes of these files, which need not be on disk.
Json dump(const std::string& program, const std::vector<File>& files);

}  // namespace nvshim::engines::containerd
