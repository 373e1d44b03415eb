#include "installer/host_view.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>

#include <cstdlib>

#include "common/confined_root.hpp"
#include "common/mountinfo.hpp"
#include "common/paths.hpp"
#include "common/text.hpp"

namespace nvshim::installer {
namespace {

// The host paths that a bind mount may have come from. The table gives its place in its own file
// system, which the host may have mounted anywhere.
Strings mount_origins(const std::string& folder, const std::string& host_root) {
  const std::vector<MountEntry> mounts = parse_mountinfo(read_own_mountinfo());
  Strings origins;
  for (const MountEntry& ours : mounts) {
    if (ours.point != folder) continue;
    for (const MountEntry& other : mounts)
      if (other.device == ours.device && ours.root.starts_with(other.root) &&
          other.point.starts_with(host_root))
        origins.push_back(clean_path(fmt::format("/{}/{}", other.point.substr(host_root.size()),
                                                 ours.root.substr(other.root.size()))));
  }
  return origins;
}

}  // namespace

HostView::HostView(const Settings& settings)
    : config{settings.config_here}, drop_in{settings.drop_in_here}, socket{settings.socket_here} {
  if (settings.host_root.empty()) return;
  host_root_ = settings.host_root;
  // A /tmp of our own holds the files that the engine checks, and folders with no known place.
  if (::unshare(CLONE_NEWNS) < 0 ||
      ::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) < 0 ||
      ::mount("tmpfs", join_path(host_root_, "tmp").c_str(), "tmpfs", MS_NOSUID | MS_NODEV,
              "mode=0700") < 0) {
    Error error = errno_error(errno, "preparing a view of " + printable(host_root_));
    error.suggest("run the installer in a privileged container");
    throw Error{error};
  }
  ::unsetenv("TMPDIR");

  const std::string drop_in_folder = parent_path(settings.drop_in_on_host);
  Strings config_folders{parent_path(drop_in_folder), "/etc/containerd", "/etc/crio",
                         "/etc/docker"};
  for (const std::string& file : settings.source_files)
    config_folders.push_back(
        parent_path(file.starts_with(host_root_ + "/") ? file.substr(host_root_.size()) : file));
  config = place(config, config_folders, "config");
  socket = place(socket, {}, "socket");
  if (drop_in.empty()) return;
  drop_in = place(drop_in, {drop_in_folder}, "drop-in");
  if (drop_in.starts_with("/tmp/drop-in/") && settings.engine == "containerd")
    throw Error{
        fmt::format("cannot tell where {} is on the host, so containerd could not import it",
                    printable(settings.drop_in_here)),
        Remedy{"mount its folder, and set RUNTIME_DROP_IN_CONFIG_HOST_PATH"}};
}

std::string HostView::place(const std::string& here, const Strings& likely_places,
                            const std::string& spare_name) const {
  const std::string folder = parent_path(here);
  struct stat mounted {};
  // It may lie below a folder that has been placed already.
  if (::stat(folder.c_str(), &mounted) < 0) return here;

  const ConfinedRoot host{host_root_};
  const std::string spare = "/tmp/" + spare_name;
  std::string found = spare;
  // The last that fits is taken.
  Strings candidates = mount_origins(folder, host_root_);
  candidates.push_back(folder);
  append(candidates, likely_places);
  for (const std::string& candidate : candidates)
    if (const auto status = host.status(candidate);
        status && status->st_ino == mounted.st_ino && status->st_dev == mounted.st_dev)
      found = candidate;

  const Fd target = host.make_folder(found);
  const std::string target_path = fmt::format("/proc/self/fd/{}", target.get());
  // Drop-ins are written beside the main file and renamed, which needs both on one mount.
  const bool is_in_place = found != spare && ::access(target_path.c_str(), W_OK) == 0;
  if (!is_in_place &&
      ::mount(folder.c_str(), target_path.c_str(), nullptr, MS_BIND | MS_REC, nullptr) < 0)
    throw_errno("placing {} at {}", printable(folder), printable(found));
  return join_path(found, base_name(here));
}

void HostView::visit(const std::function<void()>& work) const {
  if (host_root_.empty()) return work();
  const Fd own_root{::open("/", O_PATH | O_CLOEXEC)};
  if (::chroot(host_root_.c_str()) < 0 || ::chdir("/") < 0)
    throw_errno("entering {}", printable(host_root_));
  const auto leave = [&] {
    if (::fchdir(own_root.get()) < 0 || ::chroot(".") < 0)
      throw_errno("leaving {}", printable(host_root_));
  };
  try {
    work();
  } catch (...) {
    leave();
    throw;
  }
  leave();
}

}  // namespace nvshim::installer
