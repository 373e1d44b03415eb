#include "driver/companions.hpp"

#include "cdi-lib/apply.hpp"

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

void add_existing_node(cdi::Edits& edits, const EditSettings& settings, const Options& options,
                       const std::string& path) {
  auto node = cdi::inspect_host_node(options.node_on_host(path));
  if (!node) return;
  if (node->path != path) node->host_path = std::exchange(node->path, path);
  node->permissions = "rwm";
  add_node(edits, settings, std::move(*node));
}

std::string pci_folder(const std::string& bus_id) { return "/sys/bus/pci/devices/" + bus_id; }

cdi::Edits drm_edits(const std::string& bus_id, const Options& options,
                     const EditSettings& settings) {
  cdi::Edits edits;
  Strings links;
  for (const std::string& name : list_folder(pci_folder(bus_id) + "/drm")) {
    const char* use = name.starts_with("card")     ? "card"
                      : name.starts_with("render") ? "render"
                                                   : nullptr;
    const std::string path = "/dev/dri/" + name;
    if (!use || !exists(options.node_on_host(path))) continue;
    add_existing_node(edits, settings, options, path);
    links.push_back(fmt::format("../{}::/dev/dri/by-path/pci-{}-{}", name, bus_id, use));
  }
  add_links(edits, settings, links);
  if (!links.empty()) add_hook(edits, settings, "chmod", {"--mode", "755", "--path", "/dev/dri"});
  return edits;
}

cdi::Edits companion_edits(const Companion& companion, const Options& options,
                           const EditSettings& settings) {
  cdi::Edits edits;
  const auto add_nodes_under = [&](const Options& where) {
    for (const std::string& pattern : split_list(companion.nodes))
      for (const std::string& path : matching_nodes(where, pattern))
        add_existing_node(edits, settings, where, path);
  };
  add_nodes_under(options);
  // udev makes these nodes, so a driver container's own /dev may never get them.
  const bool is_on_host = edits.empty() && !options.root.empty() && options.dev_root.empty();
  if (is_on_host) add_nodes_under({});
  if (companion.mode == "gds" && !edits.empty())
    for (const char* path : {"/run/udev", "/etc/cufile.json"}) {
      if (exists(options.on_host(path)))
        edits.mounts.push_back(read_only_mount(options.on_host(path), path));
      else if (is_on_host && exists(path))
        edits.mounts.push_back(read_only_mount(path, path));
    }
  return edits;
}

}  // namespace nvshim::driver
