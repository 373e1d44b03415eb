// The one decision that is made for a container. The runtime and the hook programs share it.
#pragma once

#include "ledger/entry.hpp"
#include "planner/plan.hpp"

namespace nvshim::runtime {

struct Decision {
  planner::Survey survey;
  planner::Grant grant;
  planner::Plan plan;
};

// Surveys, grants and plans, logs the reasons, and throws if the container is refused. On the way
// it makes the changes that the steps may not: it loads the driver and saves NVML's answer.
// `subject` is called if there is something to record. Without it, nothing is recorded.
Decision decide(const planner::Ask& ask, const config::LoadedConfig& loaded,
                const std::string& container_id,
                const std::function<ledger::Subject()>& subject = {});

// Writes a plan into a spec in memory. The runtime then saves it; explain only shows it.
void apply_plan(const planner::Plan& plan, oci::Spec& spec);

}  // namespace nvshim::runtime
