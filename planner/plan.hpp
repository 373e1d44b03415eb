// The last step: how a grant gets into the container.
#pragma once

#include "planner/grant.hpp"
#include "planner/operations.hpp"

namespace nvshim::planner {

struct Plan {
  driver::Nodes host_nodes;  // The host must have these first.

  // These go into config.json.
  cdi::Edits edits;
  std::vector<oci::DeviceRule> device_rules;  // They allow the nodes that come by a mount.
  oci::StringMap annotations;
  // These come out of it. A prestart hook that the edits hold stays.
  bool removes_prestart_hooks = false;
  Strings stale_mount_sources;
  std::vector<oci::DeviceRule> stale_device_rules;
  bool drops_overridden_requests = false;  // They are all but the last NVIDIA_VISIBLE_DEVICES.

  oci::StringMap runtime_environment;  // The low-level runtime is given these variables.

  Operations operations;  // The prestart hook runs these.
  Notes notes;
};

// A refused container gets an empty plan.
Plan make_plan(const Ask& ask, const Survey& survey, const Grant& grant,
               const config::Config& config);

// Returns the nodes of a grant from discovery, with the control nodes that `capabilities` need.
driver::Nodes nodes_of(const Grant& grant, const LiveDriver& driver, Capabilities capabilities);

}  // namespace nvshim::planner
