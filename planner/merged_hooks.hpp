// Each hook costs a process, so those that a spec file names for our own program share one.
#pragma once

#include "planner/plan.hpp"

namespace nvshim::planner {

// Whether the low-level runtime only runs hooks. gVisor also looks for them by their names.
bool runtime_allows_steps(const config::Config& config);

// Makes one `steps` hook of each run of our hooks in the plan. A hook that the container has
// already, by itself or as a step, keeps the form that it has there, so that it is not added again.
void merge_own_hooks(Plan& plan, const Container& container, const Survey& survey,
                     const config::Config& config);

}  // namespace nvshim::planner
