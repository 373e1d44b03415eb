// Letting a container's user open nodes such as 0660 root:video.
#pragma once

#include "planner/plan.hpp"

namespace nvshim::planner {

// A node that is bound into a container keeps the host's owner, as every node does in a user
// namespace. This adds its group under the number that it has there, and warns where it has none.
void plan_node_groups(Plan& plan, const Ask& ask, const Survey& survey, const Grant& grant,
                      const config::Config& config);

}  // namespace nvshim::planner
