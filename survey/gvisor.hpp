// Whether containers run under gVisor, and what its release can do.
#pragma once

#include "planner/survey.hpp"

namespace nvshim::survey {

// Returns nothing unless the low-level runtime has "runsc" in its name, and the container has to do
// with GPUs or sets NVIDIA_VISIBLE_DEVICES.
std::optional<planner::Gvisor> find_gvisor(const planner::Ask& ask,
                                           const config::LoadedConfig& loaded);

// Tells nvidia-container-cli whether runsc has called it for a grant of our runtime.
bool is_called_for_grant();

}  // namespace nvshim::survey
