// Telling systemd about a container's devices. It rebuilds a unit's device rules from its own
// records on every reload.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "common/text.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::hook {

struct UnitDevices {
  std::string cgroup;
  bool has_list = false;  // without one, the first entry would shut out every other device
  std::map<std::string, std::string> allowed;  // the access, by path
  bool has_pinned_filter = false;              // BPFProgram=device:...
};

// From what `systemctl show` prints.
UnitDevices parse_unit(std::string_view properties);
// The arguments of `systemctl set-property` that add `rules`, each one device, to the unit's list.
Strings device_assignments(const UnitDevices& unit, const std::vector<oci::DeviceRule>& rules);

// Adds `rules` to the list of the unit that `cgroup` is, if it is one and has a list. Where the
// access will not outlast a reload, that is a warning: the container can still start.
void record_in_unit(const std::string& cgroup, const std::vector<oci::DeviceRule>& rules);

}  // namespace nvshim::hook
