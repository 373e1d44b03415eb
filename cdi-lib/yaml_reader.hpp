// Private to cdi-lib: YAML as a JSON document, so that one decoder serves both formats.
#pragma once

#include <string_view>

#include "common/json.hpp"

namespace nvshim::cdi {

// Reads the first document. Anchors and merge keys are expanded, within a bound, and plain
// scalars are typed by YAML 1.1's rules, as the engines' parser does.
Json read_yaml(std::string_view text);

// Converts a scalar as the engines do: 010 becomes "8", yes "true" and 1.10 "1.1".
std::string scalar_text(const Json& scalar);

// Returns the null, boolean, number or string that a scalar without quotes stands for.
Json type_plain_scalar(std::string_view text);

}  // namespace nvshim::cdi
