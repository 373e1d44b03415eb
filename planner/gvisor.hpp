// gVisor's runsc does not take a plan as runc does. It skips the prestart hook and reads the
// container's request itself, and its older releases skip createContainer hooks too.
#pragma once

#include "planner/plan.hpp"

namespace nvshim::planner {

// Changes a finished plan so that runsc gives the container the grant, and nothing else.
void adapt_to_gvisor(Plan& plan, const Ask& ask, const Gvisor& gvisor, const Grant& grant);

}  // namespace nvshim::planner
