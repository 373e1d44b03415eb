// containerd's configuration as it reads it: a root file, its imports, and their versions.
#pragma once

#include "engines/handlers.hpp"

namespace nvshim::engines::containerd {

// Where a node keeps the files, and which of them are ours to edit.
struct Layout {
  std::string root;
  std::string drop_in;             // empty to edit the root
  bool root_is_generated = false;  // by a distribution, at every start
  bool is_k0s = false;             // k0s merges drop-ins itself, key by key.
  std::optional<std::string> program;
  std::optional<Version> release;  // the program's

  bool is_before(std::string_view other) const {
    return release && release < Version::parse(other);
  }
};

// These recognise k3s, RKE2, MicroK8s and k0s.
std::string find_root(const Registration& registration);
Layout find_layout(const Registration& registration);

// Returns the root and then its imports, in the order that containerd loads them. `edits` stand in
// for what is on disk.
std::vector<File> load_files(const Layout& layout, const std::vector<FileEdit>& edits = {});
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

// 2.x reads a key in any letter case. 1.x tries BinaryName, binaryname, BINARYNAME and binaryName.
enum class Spelling { any_case, four_forms };
// These return the keys that we read or write in their usual spelling, with containerd's values.
Json handler_as_read(const Json& handler, Spelling spelling);
Json cri_as_read(Json cri, Spelling spelling);
// Returns `handler` with the keys of `existing`, which would otherwise stand beside its own.
Json spelled_like(const Json& handler, const Json& existing, Spelling spelling);

// Returns what `config dump` makes of these files, which need not be on disk.
Json dump(const std::string& program, const std::vector<File>& files);

}  // namespace nvshim::engines::containerd
