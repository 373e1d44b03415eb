// What the kubelet allocated to a container, by its device manager's checkpoint.
#pragma once

#include "planner/container.hpp"

namespace nvshim::survey {

// Returns the ids of its nvidia.com resources, without the ::N of a shared GPU.
Strings parse_allocation(std::string_view checkpoint, const planner::PodIdentity& identity);
// A missing file means no allocation. One that cannot be understood is an Error.
Strings read_allocation(const std::string& path, const planner::PodIdentity& identity);

}  // namespace nvshim::survey
