// Letting a running container open devices that its spec does not allow.
#pragma once

#include <sys/types.h>

#include <string>
#include <string_view>
#include <vector>

#include "oci-spec/spec.hpp"

namespace nvshim::hook {

struct DeviceGrant {
  pid_t pid = 0;                            // a process of the container
  std::vector<oci::DeviceRule> wanted;      // allow rules, each for one character device
  std::vector<oci::DeviceRule> spec_rules;  // linux.resources.devices; empty without a spec
  std::string cgroups_path;                 // linux.cgroupsPath; empty without a spec
};

// Call from the host's namespaces, once the nodes have their /dev/char links.
void allow_devices(const DeviceGrant& grant);

// Whether `rules` surely allow the one device that `wanted` names. Where runtimes differ, no.
bool rules_allow(const std::vector<oci::DeviceRule>& rules, const oci::DeviceRule& wanted);

}  // namespace nvshim::hook
