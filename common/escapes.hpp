#pragma once

#include <string>
#include <string_view>

namespace nvshim {

// Escapes the characters that JSON allows in a string, but that a YAML or TOML parser refuses or
// takes for a line break. `json` must be UTF-8.
std::string with_portable_escapes(std::string_view json);

}  // namespace nvshim
