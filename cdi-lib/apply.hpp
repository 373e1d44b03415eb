// Applying CDI edits to an OCI spec.
#pragma once

#include <optional>
#include <string>

#include "cdi-lib/spec.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::cdi {

// Describes the device node or FIFO at `path`, if there is one. Links are not followed.
std::optional<DeviceNode> inspect_host_node(const std::string& path);

// Fills in the type, numbers and mode that `node` leaves out, from the host's node. Throws if the
// host has none, unless `node` has a type and a major of its own.
DeviceNode complete_from_host(DeviceNode node);

// Returns the cgroup rule for a complete node. A FIFO has none, nor do the permissions "none".
std::optional<oci::DeviceRule> device_rule(const DeviceNode& node);

// Edits that the spec already holds leave it unmodified. After an Error, it may hold some of them.
void apply(const Edits& edits, oci::Spec& spec);

}  // namespace nvshim::cdi
