// What our CDI hooks need to know of config.json. Parsing that file would be most of their work, so
// the runtime leaves these facts on it, as an extended attribute.
#pragma once

#include "oci-spec/spec.hpp"

namespace nvshim::runtime {

struct HookFacts {
  std::string root_path;
  std::string mount_label;
  bool root_is_read_only = false;
  // One of the container's hooks writes its library cache, and none chooses its libcuda.
  bool leaves_libcuda_unchosen = false;
  Strings writable_tmpfs;  // These are the destinations of such mounts.
};

HookFacts hook_facts_of(const oci::Spec& spec);

// `text` is what the file `path` holds. Where the facts cannot be left, the hooks parse it.
void leave_hook_facts(const std::string& path, std::string_view text, const HookFacts& facts);
// Returns the facts only if they were left for this very text.
std::optional<HookFacts> find_hook_facts(const std::string& path, std::string_view text);

}  // namespace nvshim::runtime
