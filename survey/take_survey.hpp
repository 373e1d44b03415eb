// The second step: gathering the host's facts for one ask. It reads, and changes nothing.
#pragma once

#include "driver/host.hpp"
#include "planner/survey.hpp"

namespace nvshim::survey {

// A start surveys up to three times, in the order of these, and on a host that is ready only once.
enum class Occasion {
  before_loading,  // A driver that has yet to be loaded is not read at all.
  before_nvml,     // In this and the one before, only NVML's saved answer is used.
  last,
  dry_run,  // NVML is left alone where it would create a node.
};

struct DriverToLoad {
  driver::Options options;
  Capabilities capabilities = 0;
};

// The changes to the host that a survey calls for. The program makes them, or in a dry run does
// not.
struct HostChanges {
  // Modules or nodes are missing. Once they are there, another survey finds more.
  std::optional<DriverToLoad> driver_to_load;
  driver::Records records;
  driver::NvmlNeed nvml_need = driver::NvmlNeed::none;
};

struct SurveyResult {
  planner::Survey survey;
  HostChanges changes;
};

// For a container that asks for nothing and has no GPU, it makes no system call.
SurveyResult take_survey(const planner::Ask& ask, const config::LoadedConfig& loaded,
                         Occasion occasion);

// Returns the files in those folders that look like specs, and that no CDI reader takes.
Strings find_misnamed_specs(const Strings& spec_dirs);

}  // namespace nvshim::survey
