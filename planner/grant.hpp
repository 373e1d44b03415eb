// The third step: what a container is given, what is dropped, and why.
#pragma once

#include "planner/survey.hpp"

namespace nvshim::planner {

struct Grant {
  Requests requests;
  Notes notes;                   // They start with those of the ask.
  std::optional<Error> refusal;  // If it is set, the container must not start.

  // This is why the requests are allowed, or why the kubelet's allocation does not allow them all.
  std::string warrant;
  // These lie outside the kubelet's allocation. They are given all the same, unless it is enforced.
  Strings unallocated;
  bool is_held_to_allocation = false;

  NodePaths node_paths;
  std::vector<std::shared_ptr<const SpecPart>> spec_parts;
  // The rest comes from discovery. A request for `none` gets the driver without a device.
  bool includes_driver = false;
  std::vector<LiveDevice> devices;
  driver::PlatformGpus platform_gpus;
  Capabilities capabilities = 0;
  driver::Nodes imex_nodes;
  Strings mig_rights;
  cdi::Edits companion_edits;
};

Grant make_grant(const Ask& ask, const Survey& survey, const config::Config& config);

}  // namespace nvshim::planner
