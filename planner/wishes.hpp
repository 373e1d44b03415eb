// What a container asks for besides GPUs: parts of the driver, IMEX channels and MIG management.
#pragma once

#include "config/config.hpp"
#include "driver/selection.hpp"
#include "planner/container.hpp"
#include "planner/notes.hpp"

namespace nvshim::planner {

using config::Config;
using config::LoadedConfig;

// An unknown or unsupported name is an Error if `strict`, and is otherwise left out.
Capabilities capabilities_of(const Container& container, const Config& config, bool strict);

std::vector<unsigned> imex_channels_of(const Container& container, const Config& config,
                                       Notes& notes);

// Whether NVIDIA_MIG_<what>_DEVICES asks for it. An unprivileged container may not.
bool manages_mig(const Container& container, std::string_view what);
// Managing MIG takes whole GPUs. Throws if `ids` names an instance.
void check_mig_management(const driver::Selection& selection, const Strings& ids);

}  // namespace nvshim::planner
