// Reading and validating a spec file.
#pragma once

#include <string>
#include <string_view>

#include "cdi-lib/spec.hpp"

namespace nvshim::cdi {

// Takes YAML or JSON, whatever the file is called. An Error names the line or the field.
Spec parse_spec(std::string_view text);
// Parses the file at `path`. An Error also names the file.
Spec load_spec(const std::string& path);

}  // namespace nvshim::cdi
