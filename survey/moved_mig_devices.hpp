// MIG instances come and go while the machine runs, and a new one can get an old one's numbers.
#pragma once

#include "survey/stale_specs.hpp"

namespace nvshim::survey {

// Returns the id of the MIG device that a name such as 0:1, mig0:1 or MIG-1234 stands for.
std::optional<std::string> mig_id_in(const std::string& name);
bool is_capability_node(const cdi::DeviceNode& node);

// Whether the instance is certain to have been there, on the same GPU, when the file was written.
bool predates_file(const driver::Device& instance, const std::string& file, const HostNow& host);

// Gives a generated file's MIG device the nodes that it has now. Throws if it is gone.
void follow_mig_device(planner::SpecPart& part, const std::string& id, const HostNow& host);
// Throws if the edits have the capability of an instance that is gone.
void check_mig_instances_exist(const planner::SpecPart& part, const HostNow& host);

}  // namespace nvshim::survey
