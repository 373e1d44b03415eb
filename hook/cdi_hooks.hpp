// The createContainer hooks that CDI specs name. They run in the container's mount namespace,
// before it changes root, and take no path from their environment.
#pragma once

#include "common/commands.hpp"
#include "oci-spec/spec.hpp"
#include "planner/operations.hpp"

namespace nvshim::hook {

// `names` is nvidia-cdi-hook, or hook as a part of nvidia-ctk.
commands::Command cdi_hooks_command(std::string_view names);

// Returns what one of NVIDIA's CDI hooks would do, without doing it. Throws on bad arguments.
planner::Operations operations_of(const oci::Hook& hook);

}  // namespace nvshim::hook
