// The second step: gathering the host's facts for one ask. It reads, and changes nothing.
#pragma once

#include "driver/host.hpp"
#include "planner/survey.hpp"

namespace nvshim::survey {

// A dry run leaves NVML alone where that would create a node. Before loading, a driver that needs
// it is not read at all, since a second survey follows.
enum class Occasion { dry_run, before_loading, after_loading };

struct DriverToLoad {
  driver::Options options;
  Capabilities capabilities = 0;
};

// The changes to the host that a survey calls for. The program makes them, or in a dry run does
// not.
struct HostChanges {
  // Modules or nodes are missing. Once they are there, another survey finds more.
  std::optional<DriverToLoad> driver_to_load;
  std::string nvml_cache_entry;
};

struct SurveyResult {
  planner::Survey survey;
  HostChanges changes;
};

// For a container that asks for nothing and has no GPU, it makes no system call.
SurveyResult take_survey(const planner::Ask& ask, const config::LoadedConfig& loaded,
                         Occasion occasion);

}  // namespace nvshim::survey
