// The table of config.toml's keys.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <variant>

#include "config/config.hpp"
#include "config/toml_settings.hpp"

namespace nvshim::config {

struct ConfigKey {
  std::string_view table;
  std::string_view name;
  std::variant<bool Config::*, std::string Config::*, Strings Config::*> member;
  // The values allowed, in any letter case, if they are few.
  std::string_view choices;
  // For a security key, the value that allows less.
  std::optional<bool> stricter;

  std::string full_name() const;
};

std::span<const ConfigKey> config_keys();
// In any letter case.
const ConfigKey* find_config_key(std::string_view full_name);
const ConfigKey& nearest_config_key(std::string_view full_name);
// Takes "true" for true and one string for a list of one. Anything else that does not fit throws.
void assign(Config& config, const ConfigKey& key, const TomlValue& value);

}  // namespace nvshim::config
