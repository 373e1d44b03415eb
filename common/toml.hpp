// Reading TOML. Only toml.cpp sees the parser. A BOM is skipped, and a comment may hold any bytes.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "common/json.hpp"
#include "common/text.hpp"

namespace nvshim {

struct TomlError {
  std::size_t line = 0;
  std::string cause;
};

// This stands for a number, a date or a list that is not all strings.
struct OtherValue {
  bool operator==(const OtherValue&) const = default;
};
using TomlValue = std::variant<OtherValue, bool, std::string, Strings>;

struct TomlSetting {
  Strings key;  // the tables that hold it, then its name
  TomlValue value;
  std::size_t line = 0;
};

// Returns a tree with sorted keys. Fractions and dates are kept as text, by verbatim_number.
std::variant<Json, TomlError> parse_toml(std::string_view text);
// Returns a flat list, in the file's order.
std::variant<std::vector<TomlSetting>, TomlError> parse_toml_settings(std::string_view text);
// Returns the parts of a key such as a."b.c".
std::optional<Strings> parse_toml_key(std::string_view text);
// Measures the first statement, which ends after the first newline outside brackets.
std::size_t toml_statement_length(std::string_view text);

}  // namespace nvshim
