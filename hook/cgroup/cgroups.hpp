// Finding the cgroups that decide on one container's devices, and on nobody else's.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/fd.hpp"
#include "common/text.hpp"

namespace nvshim::hook {

// The way round everything that can go wrong with rules that are added to a running container.
inline constexpr std::string_view use_the_runtime =
    "start the container through nvidia-container-runtime, or request its GPUs by CDI, so that "
    "the rules are part of its spec";

enum class CgroupVersion { v1, v2 };

// From the text of /proc/PID/cgroup. For v1, that of the devices controller.
std::optional<std::string> cgroup_path(std::string_view proc_cgroup, CgroupVersion version);

// The container's own cgroups, top first: its leaf, after its systemd scope if that is another.
// A cgroup that holds the caller is not among them.
Strings own_cgroup_paths(const std::string& leaf, const std::string& callers,
                         std::string_view cgroups_path);

// Where the mounts in the text of a mountinfo file show a cgroup.
Strings cgroup_folders(std::string_view mountinfo, CgroupVersion version, std::string_view path);

struct Cgroup {
  std::string path;  // as /proc/PID/cgroup spells it
  Fd folder;
};

// Top first.
std::vector<Cgroup> open_own_cgroups(CgroupVersion version, pid_t pid,
                                     std::string_view cgroups_path);

}  // namespace nvshim::hook
