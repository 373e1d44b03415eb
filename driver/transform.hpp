// Moving the paths of a CDI spec from under one root to under another.
#pragma once

#include "cdi-lib/spec.hpp"

namespace nvshim::driver {

enum class Side { host, container };

// Changes only the paths that are resolved on that side.
void transform_root(cdi::Spec& spec, const std::string& from, const std::string& to, Side side);

}  // namespace nvshim::driver
