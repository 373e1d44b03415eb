// Telling systemd about a container's devices. It rebuilds a unit's device rules from its own
// records on every reload.
#pragma once

#include <map>

#include "common/text.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::hook {

struct UnitDevices {
  std::string cgroup;
  bool has_list = false;  // Without a list, a first entry would shut out every other device.
  std::map<std::string, std::string> access_by_path;
  bool has_pinned_filter = false;  // The unit has BPFProgram=device:...
};

// Reads what `systemctl show` prints.
UnitDevices parse_unit(std::string_view properties);
// Returns the arguments of `systemctl set-property` that add `rules`, each one device, to the list.
Strings device_assignments(const UnitDevices& unit, const std::vector<oci::DeviceRule>& rules);

// Does nothing unless `cgroup` is a unit with a device list. If the access will not outlast a
// reload, that is only a warning, since the container can still start.
void add_to_systemd_unit(const std::string& cgroup, const std::vector<oci::DeviceRule>& rules);

}  // namespace nvshim::hook
