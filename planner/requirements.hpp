// NVIDIA_REQUIRE_* expressions, such as "cuda>=12.8 brand=tesla,driver>=470".
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "config/config.hpp"
#include "driver/selection.hpp"
#include "planner/container.hpp"

namespace nvshim::planner {

using config::Config;
using config::LoadedConfig;

struct Facts {
  std::string driver_version;                 // empty on Tegra, where terms about it are true
  std::function<std::string()> cuda_version;  // asked only if a term needs it
  std::vector<driver::Gpu> gpus;
};

Facts facts_of(driver::Host& host, const driver::Selection& selection);

// None if the config or the container turns the check off.
Strings requirements_of(const Container& container, const Config& config);

// Spaces separate alternatives, and commas the terms of one. Every GPU must satisfy every
// expression. Throws "requirement error: ...".
void check_requirements(const Strings& expressions, const Facts& facts);

}  // namespace nvshim::planner
