// As much of a TOML file as can be read, even if it is broken.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "common/toml.hpp"

namespace nvshim::config {

struct TomlSettings {
  std::vector<TomlSetting> settings;
  // When the file is not valid TOML, `settings` holds the statements that are valid on their own,
  // and `unreadable` the lines of the rest.
  std::optional<TomlError> error;
  Strings unreadable;
};

TomlSettings read_toml_settings(std::string_view written);

}  // namespace nvshim::config
