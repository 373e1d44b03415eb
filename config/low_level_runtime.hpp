#pragma once

#include <string>

#include "config/config.hpp"

namespace nvshim::config {

// The path of the first usable entry of `runtimes`. It does not guess when a broken config leaves
// that setting in doubt: runc cannot manage crun's containers, nor crun runc's.
std::string find_low_level_runtime(const LoadedConfig& loaded);

}  // namespace nvshim::config
