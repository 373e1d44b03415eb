// Which devices a pod's annotations ask for, and whether its namespace may have them.
#pragma once

#include "installer/nri/messages.hpp"
#include "installer/nri/plugin.hpp"

namespace nvshim::nri {

// From the most specific annotation that is present, even an empty one. Each name comes once.
Strings requested_devices(const NewContainer& container);
// Those of `devices` that a pod in that namespace may not have.
Strings forbidden_devices(const Strings& devices, const std::string& pod_namespace,
                          const Settings& settings);

}  // namespace nvshim::nri
