// What we put into containerd's CRI table: our handlers, each a copy of the node's default one.
#pragma once

#include "engines/containerd_files.hpp"

namespace nvshim::engines::containerd {

// The node's containerd, as it is before anything is edited.
struct Node {
  Layout layout;
  Contents root_text;  // what the registration is added to
  int version = 2;
  bool last_table_wins = false;
  Spelling spelling = Spelling::four_forms;
};

// These are keys within the CRI table.
inline Strings handlers_key() { return {"containerd", "runtimes"}; }
inline Strings default_key() { return {"containerd", "default_runtime_name"}; }

// Returns the CRI table that containerd would read once `edits` are made.
Json cri_after(const Node& node, const std::vector<FileEdit>& edits);
std::string default_name_in(const Json& cri);

// Returns the handler that ours copy: the default one, as it is without our changes. Tells `change`
// what that runs, and whether ours takes its place. `edits` are what we start from.
Json choose_model(const Node& node, const Registration& asked, const std::vector<FileEdit>& edits,
                  Change& change);
// Returns our part of the CRI table, given the rest of it.
Json our_settings(const Node& node, const Registration& registration, const Json& cri,
                  const Json& model, bool moves_default);

}  // namespace nvshim::engines::containerd
