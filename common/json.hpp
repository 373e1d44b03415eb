// Parsing and writing JSON, with limits on the input and without rounding any number.
#pragma once

#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace nvshim {

// Objects keep their keys in order. A number that no 64-bit integer holds is kept as its text,
// in a binary value, so that it is written back digit for digit.
using Json = nlohmann::ordered_json;

enum class RepeatedKeys { last_wins, refuse };

Json parse_json(std::string_view text, RepeatedKeys repeated_keys);
enum class JsonLayout { compact, indented };
std::string dump_json(const Json& document, JsonLayout layout = JsonLayout::compact);
// Returns a JSON string literal. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);
// Escapes the characters that JSON allows in a string, but that a YAML or TOML parser refuses or
// takes for a line break. `json` must be UTF-8.
std::string with_portable_escapes(std::string_view json);

Json verbatim_number(std::string_view text);
// Adds a member without the search that makes filling a large object take quadratic time.
// Call settle_repeated_keys when the object is complete.
Json& append_member(Json& object, std::string key, Json value);
void settle_repeated_keys(Json& object, RepeatedKeys repeated_keys);
// Throws if a container that is `depth` levels deep is past the limit.
void check_nesting(std::size_t depth);

}  // namespace nvshim
