#include "driver/edits.hpp"

#include "cdi-lib/apply.hpp"
#include "common/format.hpp"
#include "driver/platform.hpp"

namespace nvshim::driver {
namespace {

std::string link_beside(const std::string& file, const std::string& name,
                        const std::string& target) {
  return fmt::format("{}::{}", target, join_path(parent_path(file), name));
}

// Not its host path: on Fedora that is /usr/lib, which in an Arch image holds the 64-bit libraries.
std::string place_of(const File& file) {
  if (file.role != Role::library32) return file.container_path;
  return fmt::format("/usr/lib/{}/{}", compat32_triplet, base_name(file.container_path));
}

Strings library_links(const Host& host, const File& file) {
  const std::string path = place_of(file);
  const std::string name = base_name(path);
  Strings links;
  if (!file.soname.empty() && !contains(file.soname, '/')) {
    if (file.soname != name) links.push_back(link_beside(path, file.soname, name));
    // The name that linkers use, where the host has it.
    const std::string plain = name.substr(0, name.find(".so.") + 3);
    if (plain != file.soname && host.root().has(join_path(parent_path(file.container_path), plain)))
      links.push_back(link_beside(path, plain, file.soname));
  }
  for (const auto& [link, target] : conventional_links(name))
    append_new(links, link_beside(path, link, target));
  return links;
}

struct Placed {
  cdi::Edits edits;
  Strings links;
  Strings library_folders;
};

template <typename Test>
Placed place_files(const Host& host, Test wanted) {
  Placed placed;
  for (const File& file : host.files()) {
    if (!wanted(file)) continue;
    const auto mount = file.role == Role::socket ? writable_mount : read_only_mount;
    placed.edits.mounts.push_back(mount(host.options().on_host(file.real_path), place_of(file)));
    append(placed.links, library_links(host, file));
    if (file.role != Role::library && file.role != Role::library32 && file.soname.empty()) continue;
    append_new(placed.library_folders, parent_path(place_of(file)));
  }
  return placed;
}

}  // namespace

void add_hook(cdi::Edits& edits, const EditSettings& settings, std::string_view name,
              const Strings& arguments) {
  const bool disabled = contains(settings.disabled_hooks, name) ||
                        contains(settings.disabled_hooks, "all") || name == "chmod";
  if (disabled && !contains(settings.enabled_hooks, name)) return;
  Strings args{base_name(settings.hook_program)};
  if (args[0] == "nvidia-ctk") args.emplace_back("hook");
  args.emplace_back(name);
  append(args, arguments);
  edits.hooks.push_back(
      {"createContainer", settings.hook_program, args, {std::string{hook_variable}}});
}

void add_links(cdi::Edits& edits, const EditSettings& settings, const Strings& links) {
  Strings arguments;
  for (const std::string& link : links) append(arguments, {"--link", link});
  if (!links.empty()) add_hook(edits, settings, "create-symlinks", arguments);
}

void add_library_folders(cdi::Edits& edits, const EditSettings& settings, const Strings& folders) {
  Strings arguments;
  if (!settings.ldconfig_path.empty()) arguments = {"--ldconfig-path", settings.ldconfig_path};
  for (const std::string& folder : folders) append(arguments, {"--folder", folder});
  add_hook(edits, settings, "update-ldcache", arguments);
}

cdi::Hook as_steps(const std::vector<cdi::Hook>& hooks) {
  cdi::Hook merged = hooks.at(0);
  merged.args = {merged.args.at(0), std::string{steps_hook}};
  for (const cdi::Hook& hook : hooks) {
    merged.args.emplace_back(&hook == hooks.data() ? "--" : step_separator);
    merged.args.insert(merged.args.end(), hook.args.begin() + 1, hook.args.end());
  }
  return merged;
}

void add_node(cdi::Edits& edits, const EditSettings& settings, cdi::DeviceNode node) {
  node.uid.reset();
  if (node.gid == 0U) node.gid.reset();
  // A node such as 0660 root:video is of no use to a process outside that group.
  if (node.gid && (node.file_mode.value_or(0666) & 06) != 06 &&
      !contains(settings.feature_flags, "no-additional-gids-for-device-nodes"))
    append_new(edits.additional_gids, *node.gid);
  append_new(edits.device_nodes, std::move(node));
}

void add_existing_node(cdi::Edits& edits, const EditSettings& settings, const Options& options,
                       const std::string& path) {
  auto node = cdi::inspect_host_node(options.node_on_host(path));
  if (!node) return;
  if (node->path != path) node->host_path = std::exchange(node->path, path);
  node->permissions = "rwm";
  add_node(edits, settings, std::move(*node));
}

cdi::Mount read_only_mount(std::string host_path, std::string container_path) {
  return {std::move(host_path),
          std::move(container_path),
          "",
          {"ro", "nosuid", "nodev", "rbind", "rprivate"}};
}

cdi::Mount writable_mount(std::string host_path, std::string container_path) {
  return {std::move(host_path),
          std::move(container_path),
          "",
          {"nosuid", "nodev", "rbind", "rprivate", "noexec"}};
}

std::vector<std::pair<std::string, std::string>> conventional_links(
    const std::string& library_name) {
  if (library_name.starts_with("libGLX_nvidia.so."))
    return {{"libGLX_indirect.so.0", library_name}};
  if (library_name.starts_with("libnvidia-allocator.so."))
    return {{"gbm/nvidia-drm_gbm.so", "../libnvidia-allocator.so.1"}};
  for (const std::string plain : {"libnvidia-vulkan-producer.so", "libglxserver_nvidia.so"})
    if (library_name.starts_with(plain + ".")) return {{plain, library_name}};
  for (const std::string plain : {"libcuda.so", "libnvidia-opticalflow.so"})
    if (library_name.starts_with(plain + ".")) return {{plain, plain + ".1"}};
  return {};
}

cdi::Edits driver_edits(const Host& host, const EditSettings& settings, Parts parts) {
  const bool with_sockets = !contains(settings.feature_flags, "disable-ipc-discoverer");
  Placed placed = place_files(host, [&](const File& file) {
    return (file.role != Role::graphics_support || parts.graphics) &&
           (file.role != Role::library32 || parts.libraries32) &&
           (file.role != Role::socket || with_sockets);
  });
  cdi::Edits& edits = placed.edits;
  if (const File* libcuda = find_library(host.files(), "libcuda.so."))
    edits.env.push_back("NVIDIA_CTK_LIBCUDA_DIR=" + parent_path(libcuda->container_path));

  add_links(edits, settings, placed.links);
  // Without a version it withdraws the choice of an earlier start, or of a committed image.
  add_hook(
      edits, settings, "enable-cuda-compat",
      parts.forward_compatibility ? Strings{"--host-driver-version=" + host.version()} : Strings{});
  add_library_folders(edits, settings, placed.library_folders);
  return std::move(edits);
}

void add_isolation_hooks(cdi::Edits& edits, const EditSettings& settings) {
  add_hook(edits, settings, "disable-device-node-modification");
  add_hook(edits, settings, "update-application-profile");
}

cdi::Edits graphics_edits(const Host& host, const EditSettings& settings) {
  Placed placed =
      place_files(host, [](const File& file) { return file.role == Role::graphics_support; });

  add_links(placed.edits, settings, placed.links);
  if (!placed.library_folders.empty())
    add_library_folders(placed.edits, settings, placed.library_folders);
  return std::move(placed.edits);
}

cdi::Edits drm_edits(const Host& host, const EditSettings& settings, const Gpu& gpu) {
  cdi::Edits edits;
  Strings links;
  const std::string bus_id = short_bus_id(gpu);
  for (const std::string& name : list_folder(fmt::format("/sys/bus/pci/devices/{}/drm", bus_id))) {
    const char* use = name.starts_with("card")     ? "card"
                      : name.starts_with("render") ? "render"
                                                   : nullptr;
    const std::string path = "/dev/dri/" + name;
    if (!use || !exists(host.options().node_on_host(path))) continue;
    add_existing_node(edits, settings, host.options(), path);
    links.push_back(fmt::format("../{}::/dev/dri/by-path/pci-{}-{}", name, bus_id, use));
  }
  add_links(edits, settings, links);
  if (!links.empty()) add_hook(edits, settings, "chmod", {"--mode", "755", "--path", "/dev/dri"});
  return edits;
}

}  // namespace nvshim::driver
