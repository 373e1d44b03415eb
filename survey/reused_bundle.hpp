// A config.json that has its GPUs already may have got them long ago, or from a stale spec file.
#pragma once

#include "survey/stale_specs.hpp"

namespace nvshim::survey {

// Whether an engine or an earlier start has written NVIDIA's edits into the container's spec.
bool has_injected_edits(const planner::Container& container);

// Checks those edits against the host. What cannot be corrected is an Error that names config.json.
planner::BundleDrift find_drift(const planner::Ask& ask, const HostNow& host);

}  // namespace nvshim::survey
