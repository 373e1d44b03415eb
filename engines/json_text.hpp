// The splices that Editor makes in a valid JSON text. They follow the file's own indentation.
#pragma once

#include <string>

#include "common/json.hpp"
#include "common/text.hpp"

namespace nvshim::engines {

std::string json_with(std::string text, const Strings& key, const Json& value);
// The key must be there.
std::string json_without(std::string text, const Strings& key);

}  // namespace nvshim::engines
