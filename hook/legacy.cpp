#include "hook/legacy.hpp"

#include <sys/mount.h>

#include "common/child.hpp"
#include "common/error.hpp"
#include "common/limits.hpp"
#include "driver/edits.hpp"
#include "driver/platform.hpp"
#include "hook/ldcache/cuda_compat.hpp"
#include "hook/ldcache/library_cache.hpp"
#include "hook/rootfs/application_profile.hpp"
#include "hook/rootfs/entering.hpp"

namespace nvshim::hook {
namespace {

using driver::Role;

constexpr unsigned long for_files = MS_RDONLY | MS_NOSUID | MS_NODEV;
constexpr unsigned long for_nodes = MS_RDONLY | MS_NOSUID | MS_NOEXEC;
constexpr unsigned long for_sockets = MS_NOSUID | MS_NODEV | MS_NOEXEC;

struct Layout {
  std::string libraries;
  std::string libraries32;
};

Layout layout_of(const ConfinedRoot& root) {
  if (root.has("/etc/debian_version"))
    return {join_path("/usr/lib", driver::native_triplet),
            join_path("/usr/lib", driver::compat32_triplet)};
  // /usr/lib is for 32-bit libraries on Fedora, but on Arch it is where lib64 leads.
  const bool lib_is_32 = !root.has("/usr/lib32") && root.has("/usr/lib") &&
                         root.real_path("/usr/lib") != root.real_path("/usr/lib64");
  return {"/usr/lib64", lib_is_32 ? "/usr/lib" : "/usr/lib32"};
}

// Returns the folders that now hold libraries.
Strings mount_files(Mounts& container, const std::vector<planner::HostFile>& files) {
  const ConfinedRoot& root = container.root();
  const Layout layout = layout_of(root);
  // musl's loader takes the first file of a name, whatever its class.
  const bool is_musl = !root.glob("/lib/ld-musl-*").empty();
  Strings folders;
  for (const auto& [role, host_path, usual_path] : files) {
    if (role == Role::library32 && is_musl) continue;
    if (role == Role::program) container.bind(host_path, usual_path, for_files);
    if (role == Role::socket || role == Role::firmware)
      skip_if_read_only("mount " + printable(usual_path),
                        [&, from = host_path, to = usual_path, is_socket = role == Role::socket] {
                          container.bind(from, to, is_socket ? for_sockets : for_files);
                        });
    if (role != Role::library && role != Role::library32) continue;
    const std::string& folder = role == Role::library ? layout.libraries : layout.libraries32;
    container.bind(host_path, join_path(folder, base_name(usual_path)), for_files);
    append_new(folders, folder);
    for (const auto& [name, target] : driver::conventional_links(base_name(usual_path)))
      if (const auto present = root.status(join_path(folder, name));
          !present || present->st_size == 0)
        skip_if_read_only("link " + name, [&, link = join_path(folder, name), to = target] {
          root.link(link, to);
        });
  }
  return folders;
}

void mount_nodes(Mounts& container, const planner::HookWork& work) {
  if (!work.caps_folder.empty())
    container.bind(work.caps_folder, std::string{driver::caps_folder}, MS_NOSUID | MS_NOEXEC);
  for (const driver::Node& node : work.nodes)
    container.bind(node.device.path_on_host(), node.device.path, for_nodes);
}

// The container's procfs shows every GPU of the host. This leaves it only its own.
void mask_procfs(Mounts& container, const planner::HookWork& work) {
  const std::string folder{driver::proc_folder};
  if (!container.root().has(folder)) return;
  container.cover(folder);
  for (const auto& [host_path, path] : work.proc_copies)
    container.root().write(path, driver::without_node_modification(read_file(host_path, mebibyte)),
                           0444);
  for (const auto& [host_path, path] : work.proc_binds)
    container.bind(host_path, path, MS_RDONLY | for_sockets);
}

void configure(Mounts& container, const Target& target, const planner::HookWork& work) {
  Strings library_folders;
  try {
    mask_procfs(container, work);
    library_folders = mount_files(container, work.files);
    if (target.binds_nodes) mount_nodes(container, work);
    if (!work.profile_minors.empty())
      skip_if_read_only("write the application profile", [&] {
        container.cover(std::string{profile_folder});
        write_application_profile(container, work.profile_minors);
      });
  } catch (Error& error) {
    error.add_context("mount error");
    if (error.error_number() == EROFS)
      error.suggest("make that folder writable, or add the file to the image");
    throw;
  }
  try {
    enable_cuda_compat(container, {.host_driver_version = work.forward_compatible_from});
    update_library_cache(container, library_folders);
  } catch (Error& error) {
    error.add_context("ldcache error");
    throw;
  }
}

}  // namespace

void configure_container(const Target& target, const planner::HookWork& work) {
  // In a child, since there is no way back out of a user namespace.
  run_in_child("configuring the container", std::chrono::seconds{120}, [&] {
    if (target.pid != 0) enter_mount_namespace(target.pid);
    ConfinedRoot root = open_rootfs(target.rootfs, target.mount_label);
    Mounts container{root, target.mount_label, target.spec_mounts};
    configure(container, target, work);
    return std::string{};
  });
}

}  // namespace nvshim::hook
