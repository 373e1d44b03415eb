#include "ctk/default_config.hpp"

#include <nlohmann/json.hpp>

#include "config/keys.hpp"
#include "engines/toml_text.hpp"

namespace nvshim::ctk {

using namespace engines;

std::string default_config_text() {
  // Set-up scripts edit these lines with sed.
  const Strings set{"disable-require",
                    "supported-driver-capabilities",
                    "load-kmods",
                    "log-level",
                    "mode",
                    "runtimes",
                    "annotation-prefixes",
                    "default-kind",
                    "spec-dirs",
                    "cuda-compat-mode"};
  const config::Config defaults;
  std::string text = "# Files in config.toml.d/*.toml override this one, key by key.\n";
  std::string_view table;
  for (const config::ConfigKey& key : config::config_keys()) {
    if (std::exchange(table, key.table) != key.table) text += fmt::format("\n[{}]\n", table);
    const Json value =
        std::visit([](const auto& held) { return Json(held); }, config::value_of(defaults, key));
    text +=
        fmt::format("{}{} = {}\n", contains(set, key.name) ? "" : "#", key.name, toml_value(value));
  }
  return text;
}

}  // namespace nvshim::ctk
