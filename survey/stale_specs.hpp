// A spec file records the host as it once was. This checks it against the host as it is.
#pragma once

#include "survey/take_survey.hpp"

namespace nvshim::survey {

// In NVIDIA's kinds this mends what is known to drift, with a warning. Anything else that is
// missing is an Error that names the file. `to_load` is set if loading the driver may cure that.
planner::SpecPart reconcile_with_host(const cdi::SpecFile& spec_file, const cdi::Edits& recorded,
                                      const driver::Options& options,
                                      std::optional<DriverToLoad>& to_load);

// Returns the driver root that the specs of a kind were written for, or "".
std::string recorded_root(const cdi::Registry& registry, const std::string& kind);

}  // namespace nvshim::survey
