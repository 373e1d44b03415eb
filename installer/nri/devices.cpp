#include "installer/nri/devices.hpp"

#include <set>

#include "planner/nvidia.hpp"

namespace nvshim::nri {
namespace {

// The engine takes a repeated name for a conflict between plugins, and fails the container.
Strings without_repeats(const Strings& names) {
  Strings kept;
  std::set<std::string_view> seen;
  for (const std::string& name : names)
    if (seen.insert(name).second) kept.push_back(name);
  return kept;
}

bool is_restricted(std::string_view kind, const Settings& settings) {
  if (kind == planner::management_kind || contains(settings.management_kinds, kind)) return true;
  return !settings.any_namespace && planner::is_nvidia_kind(kind);
}

}  // namespace

Strings requested_devices(const NewContainer& container) {
  const std::string prefix = "nvidia.cdi.k8s.io";
  for (const std::string& key : {prefix + "/container." + container.name, prefix + "/pod", prefix})
    if (const auto it = container.pod_annotations.find(key); it != container.pod_annotations.end())
      return without_repeats(split_list(it->second));
  return {};
}

Strings forbidden_devices(const Strings& devices, const std::string& pod_namespace,
                          const Settings& settings) {
  if (!pod_namespace.empty() && contains(settings.namespaces, pod_namespace)) return {};
  Strings forbidden;
  // The name is not parsed in full: one that we find malformed may still suit the engine.
  for (const std::string_view device : devices)
    if (is_restricted(device.substr(0, device.find('=')), settings)) forbidden.emplace_back(device);
  return forbidden;
}

}  // namespace nvshim::nri
