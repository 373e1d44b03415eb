// On WSL2, each update of the Windows driver brings a driver store of another name. This moves what
// a spec file or a bundle has recorded of the old store to the new one.
#pragma once

#include "survey/stale_specs.hpp"

namespace nvshim::survey {

// Both do nothing unless the libcuda of a store is mounted.
void follow_driver_store(planner::SpecPart& part, const HostNow& host);
// Returns whether it has found corrections.
bool follow_driver_store(planner::BundleDrift& drift, const planner::Container& container,
                         const HostNow& host);

}  // namespace nvshim::survey
