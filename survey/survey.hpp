// The second step: gathering the host's facts for one ask. It reads, and changes nothing.
#pragma once

#include "driver/host.hpp"
#include "planner/survey.hpp"

namespace nvshim::survey {

struct DriverToLoad {
  driver::Options options;
  Capabilities capabilities = 0;
};

// The changes to the host that a survey calls for. The program makes them, or in a dry run does
// not.
struct Chores {
  // Modules or nodes are missing. Once they are there, another survey finds more.
  std::optional<DriverToLoad> driver_to_load;
  std::string nvml_cache_entry;
};

struct Findings {
  planner::Survey survey;
  Chores chores;
};

// For a container that asks for nothing and has no GPU, it makes no system call.
Findings take_survey(const planner::Ask& ask, const config::LoadedConfig& loaded,
                     driver::NvmlUse nvml_use);

}  // namespace nvshim::survey
