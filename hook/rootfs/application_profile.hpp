// The profile that keeps EGL to the container's own GPUs.
#pragma once

#include <string_view>
#include <vector>

#include "hook/rootfs/mounts.hpp"

namespace nvshim::hook {

inline constexpr std::string_view profile_folder = "/etc/nvidia/nvidia-application-profiles-rc.d";

// The minors of the container's /dev/nvidiaN.
std::vector<unsigned> gpu_minors_in(const ConfinedRoot& root);
void write_application_profile(Mounts& container, const std::vector<unsigned>& minors);

}  // namespace nvshim::hook
