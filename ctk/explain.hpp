// What the runtime would do with a container, and why. It runs the real planner and writes nothing.
#pragma once

#include <string>

#include "config/config.hpp"

namespace nvshim::ctk {

struct Explanation {
  std::string text;
  bool refused = false;
};

Explanation explain_bundle(const std::string& bundle, const config::LoadedConfig& loaded);

}  // namespace nvshim::ctk
