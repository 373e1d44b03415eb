#include "driver/edits.hpp"

#include "driver/platform.hpp"

namespace nvshim::driver {
namespace {

// A 32-bit library does not keep its host path. On Fedora that is /usr/lib, which in an Arch image
// holds the 64-bit libraries.
std::string place_of(const File& file) {
  if (file.role != Role::library32) return file.container_path;
  return fmt::format("/usr/lib/{}/{}", compat32_triplet, base_name(file.container_path));
}

struct Placed {
  cdi::Edits edits;
  Strings links;
  Strings library_folders;
};

template <typename Test>
Placed place_files(const Files& files, Test wanted) {
  Placed placed;
  for (const File& file : files) {
    if (!wanted(file)) continue;
    cdi::Mount mount = read_only_mount(file.host_path, place_of(file));
    if (file.role == Role::socket)
      mount.options = {"nosuid", "nodev", "rbind", "rprivate", "noexec"};
    if (contains(placed.edits.mounts, mount)) continue;
    placed.edits.mounts.push_back(std::move(mount));
    const std::string folder = parent_path(place_of(file));
    for (const auto& [name, target] : links_of(file))
      placed.links.push_back(fmt::format("{}::{}", target, join_path(folder, name)));
    if (file.role == Role::library || file.role == Role::library32 || !file.soname.empty())
      append_new(placed.library_folders, folder);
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
    const bool has_steps = hook.args.size() > 2 && hook.args[1] == steps_hook;
    merged.args.insert(merged.args.end(), hook.args.begin() + (has_steps ? 3 : 1), hook.args.end());
  }
  return merged;
}

cdi::Hook as_steps_from_outside(const std::vector<cdi::Hook>& hooks) {
  cdi::Hook merged = as_steps(hooks);
  merged.stage = "createRuntime";
  merged.args.emplace(merged.args.begin() + 2, "--join");
  return merged;
}

void add_node(cdi::Edits& edits, const EditSettings& settings, cdi::DeviceNode node) {
  node.uid.reset();
  if (node.gid == 0U) node.gid.reset();
  // A node such as 0660 root:video is of no use to a process outside that group.
  if (node.gid && (node.file_mode.value_or(0666) & 06) != 06 &&
      !contains(settings.feature_flags, "no-additional-gids-for-device-nodes"))
    append_new(edits.additional_gids, *node.gid);
  edits.device_nodes.push_back(std::move(node));
}

cdi::Mount read_only_mount(std::string host_path, std::string container_path) {
  const Strings options{"ro", "nosuid", "nodev", "rbind", "rprivate"};
  return {std::move(host_path), std::move(container_path), "", options};
}

std::vector<LibraryLink> links_of(const File& library) {
  const std::string name = base_name(library.container_path);
  const std::string plain = name.substr(0, name.find(".so.") + 3);
  std::vector<LibraryLink> links;
  if (!library.soname.empty() && !contains(library.soname, '/')) {
    if (library.soname != name) links.push_back({library.soname, name});
    if (library.has_linker_name && plain != library.soname)
      links.push_back({plain, library.soname});
  }
  // Programs look for these names too, whether or not the host has them.
  if (plain == "libGLX_nvidia.so") links.push_back({"libGLX_indirect.so.0", name});
  if (plain == "libnvidia-allocator.so")
    links.push_back({"gbm/nvidia-drm_gbm.so", "../libnvidia-allocator.so.1"});
  if (plain == "libnvidia-vulkan-producer.so" || plain == "libglxserver_nvidia.so")
    append_new(links, {plain, name});
  if (plain == "libcuda.so" || plain == "libnvidia-opticalflow.so")
    append_new(links, {plain, plain + ".1"});
  return links;
}

cdi::Edits driver_edits(const Installation& driver, const EditSettings& settings,
                        OptionalParts parts) {
  const bool with_sockets = !contains(settings.feature_flags, "disable-ipc-discoverer");
  Placed placed = place_files(driver.files, [&](const File& file) {
    return (file.role != Role::graphics_support || parts.graphics) &&
           (file.role != Role::library32 || parts.libraries32) &&
           (file.role != Role::socket || with_sockets);
  });
  cdi::Edits& edits = placed.edits;
  if (const File* libcuda = find_library(driver.files, "libcuda.so."))
    edits.env.push_back("NVIDIA_CTK_LIBCUDA_DIR=" + parent_path(libcuda->container_path));

  add_links(edits, settings, placed.links);
  // Without a version it withdraws the choice of an earlier start, or of a committed image.
  add_hook(
      edits, settings, "enable-cuda-compat",
      parts.forward_compatibility ? Strings{"--host-driver-version=" + driver.version} : Strings{});
  add_library_folders(edits, settings, placed.library_folders);
  if (with_sockets && !edits.hooks.empty())
    edits.hooks.back().env.emplace_back(wants_sockets_variable);
  return std::move(edits);
}

void add_isolation_hooks(cdi::Edits& edits, const EditSettings& settings) {
  add_hook(edits, settings, "disable-device-node-modification");
  add_hook(edits, settings, "update-application-profile");
}

cdi::Edits edits_for_role(const Files& files, Role role, const EditSettings& settings) {
  Placed placed = place_files(files, [&](const File& file) { return file.role == role; });
  add_links(placed.edits, settings, placed.links);
  if (!placed.library_folders.empty())
    add_library_folders(placed.edits, settings, placed.library_folders);
  return std::move(placed.edits);
}

}  // namespace nvshim::driver
