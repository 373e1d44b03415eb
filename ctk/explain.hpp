// What the runtime would do with a container, and why. It runs the real planner and writes nothing.
#pragma once

#include <nlohmann/json.hpp>
#include <string>

#include "common/json.hpp"
#include "config/config.hpp"

namespace nvshim::ctk {

struct Explanation {
  std::string text;
  Json json;
  bool refused = false;
  std::string diff;  // of config.json, laid out as `jq .` does
};

// `spec` is a config.json, and `origin` its name in messages.
Explanation explain(const std::string& spec, const std::string& origin,
                    const config::LoadedConfig& loaded);
Explanation explain_bundle(const std::string& bundle, const config::LoadedConfig& loaded);

}  // namespace nvshim::ctk
