// The parts of the grant and the plan that are only for WSL2 and Tegra boards.
#pragma once

#include "planner/plan.hpp"
#include "planner/requirements.hpp"

namespace nvshim::planner {

// On WSL2, warns of the requests that get more than they name.
void note_shared_node(Grant& grant, const Survey& survey);
// Returns what requirements are checked against, or nothing for a board without NVML.
std::optional<Facts> platform_facts(const Survey& survey, const std::vector<Resolution>& allowed);

// Returns the driver's files and the granted GPUs.
cdi::Edits plan_platform_edits(const Survey& survey, const Grant& grant);
// Plans the same for the prestart hook. Capabilities do not narrow it.
void plan_platform_operations(Plan& plan, const Ask& ask, const Survey& survey, const Grant& grant);

}  // namespace nvshim::planner
