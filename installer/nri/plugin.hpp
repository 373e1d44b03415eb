// The NRI plugin: it gives containers the CDI devices that their pod's annotations name.
// plugin.cpp keeps the connection, and calls.cpp answers what comes over it.
#pragma once

#include <functional>
#include <map>

#include "common/fd.hpp"
#include "installer/nri/wire.hpp"

namespace nvshim::nri {

struct Settings {
  std::string socket, index, name;  // The index has two digits.
  Strings namespaces;          // Their pods may ask for NVIDIA's kinds and the management kinds.
  Strings management_kinds;    // These count in addition to NVIDIA's own management kind.
  bool any_namespace = false;  // Only the management kinds are then restricted.
};

struct NewContainer {
  std::string name, pod, pod_namespace;
  std::map<std::string, std::string> pod_annotations;
};

// What the engine has said so far of the containers that ran before we connected.
struct Backlog {
  std::map<std::string, NewContainer> pods;  // The key is the pod's id, and they have no `name`.
  std::vector<std::pair<std::string, std::string>> containers;  // Each is a pod's id and a name.
};

// Returns when `stop` becomes readable, without reading it. Throws if the first connection or
// registration fails; after that it redials every 2 seconds. `on_change` is told whether the engine
// has the plugin.
void serve(const Settings& settings, const Fd& stop, const std::function<void(bool)>& on_change);

// A call that cannot be read gets an error status, which fails at most its own container.
Response answer(std::string_view request, const Settings& settings, Backlog& backlog);
// The most specific annotation that is present counts, even an empty one.
Strings requested_devices(const NewContainer& container);
// Returns those of `devices` that a pod in that namespace may not have.
Strings forbidden_devices(Strings devices, const std::string& pod_namespace,
                          const Settings& settings);
// Some engines accept the plugin and then ignore the devices that it names.
bool ignores_cdi_devices(std::string_view engine, std::string_view release);

}  // namespace nvshim::nri
