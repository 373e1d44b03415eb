#include "driver/companions.hpp"

namespace nvshim::driver {

Strings matching_nodes(const Options& options, std::string_view pattern) {
  return ConfinedRoot{options.node_on_host("/")}.glob(std::string{pattern});
}

Strings gpu_driver_nodes(const Options& options) {
  Strings paths;
  for (const char* pattern :
       {"/dev/nvidia*", "/dev/nvidia-caps/nvidia-cap*", "/dev/nvidia-caps-imex-channels/channel*"})
    append(paths, matching_nodes(options, pattern));
  std::erase_if(paths, [](const std::string& path) {
    return path.starts_with("/dev/nvidia-fs") || path.starts_with("/dev/nvidia-nv");
  });
  return paths;
}

cdi::Edits companion_edits(const Companion& companion, const Options& options,
                           const EditSettings& settings) {
  cdi::Edits edits;
  for (const std::string& pattern : split_list(companion.nodes))
    for (const std::string& path : matching_nodes(options, pattern))
      add_existing_node(edits, settings, options, path);
  if (companion.mode == "gds" && !edits.empty())
    for (const char* path : {"/run/udev", "/etc/cufile.json"})
      if (exists(options.on_host(path)))
        edits.mounts.push_back(read_only_mount(options.on_host(path), path));
  return edits;
}

}  // namespace nvshim::driver
