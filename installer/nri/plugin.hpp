// The NRI plugin: it gives containers the CDI devices that their pod's annotations name.
#pragma once

#include <string>

#include "common/fd.hpp"
#include "common/text.hpp"

namespace nvshim::nri {

struct Settings {
  std::string socket, index, name;  // the index has two digits
  Strings namespaces;  // whose pods may ask for NVIDIA's kinds and the management kinds
  Strings management_kinds;
  bool any_namespace = false;  // restrict only the management kinds
};

// Returns when `stop` becomes readable, without reading it. Throws if the first connection or
// registration fails; after that it redials every 2 seconds.
void serve(const Settings& settings, const Fd& stop);

}  // namespace nvshim::nri
