#include "config/config.hpp"

#include "common/files.hpp"
#include "common/limits.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"
#include "config/keys.hpp"

namespace nvshim::config {
namespace {

// Looking for the nearest key costs time, and nobody reads more warnings than this.
constexpr std::size_t most_warnings = 50;

std::string place_of(const ConfigKey& key) {
  return key.table.empty() ? "above the first table" : fmt::format("under [{}]", key.table);
}

std::string suggestion_for(const TomlSetting& setting) {
  const ConfigKey& key = nearest_config_key(join(setting.key, "."));
  return fmt::format("the nearest is {} {}", key.name, place_of(key));
}

// What an unreadable line gives to `key`, if it tries to. A pasted line of JSON, of a shell or of
// containerd's config may only mention it.
std::optional<std::string_view> attempted_value(std::string_view line, std::string_view key) {
  line = line.substr(0, line.find('#'));
  const std::size_t at = lowercase(line).find(key);
  if (at == std::string::npos) return std::nullopt;
  const std::string_view rest = line.substr(at + key.size());
  const std::size_t next = rest.find_first_not_of("\"' \t");
  if (at == 0 || (next != std::string_view::npos && rest[next] == '=')) return rest;
  return std::nullopt;
}

Strings words_of(std::string_view text) {
  std::string words{text};
  std::ranges::replace_if(
      words, [](char c) { return contains(std::string_view{"=[]\"' \t"}, c); }, ',');
  return split_list(words);
}

class Loader {
 public:
  void read(const ConfigFile& file) {
    const TomlSettings toml = read_toml_settings(file.text);
    if (toml.error)
      fail(Error{
          fmt::format("{}:{}: {}", printable(file.path), toml.error->line, toml.error->cause)});

    std::vector<TomlValue> runtimes_values;
    bool runtimes_in_doubt = contains(file.text, '\0');
    for (const std::string& line : toml.unreadable) {
      if (attempted_value(line, "runtimes")) runtimes_in_doubt = true;
      if (const auto value = attempted_value(line, "swarm-resource"))
        append(likely_variables_, words_of(*value));
      if (const auto value = attempted_value(line, "annotation-prefixes"))
        append(likely_prefixes_, words_of(*value));
    }
    for (const TomlSetting& setting : toml.settings) {
      const ConfigKey* key = find_config_key(join(setting.key, "."));
      const bool understood =
          key ? assign_or_fail(file, setting, *key, loaded_.config) : take_unknown(file, setting);
      if (!equals_ignoring_case(setting.key.back(), "runtimes")) continue;
      if (key && understood && runtimes_values.size() < 2)
        append_new(runtimes_values, setting.value);
      // In a broken file, a stray one may only have lost its table's header.
      if (!understood || (!key && toml.error)) runtimes_in_doubt = true;
    }
    if (runtimes_in_doubt || !runtimes_values.empty())
      loaded_.runtimes_certain = !runtimes_in_doubt && runtimes_values.size() == 1;
  }

  void note_unreadable(Error error) {
    fail(std::move(error));
    loaded_.runtimes_certain = false;
  }

  LoadedConfig finish() && {
    // So that a container which asks in those ways is refused, not started without its GPU.
    for (const std::string& name : likely_variables_) loaded_.config.swarm_resource += "," + name;
    append(loaded_.config.annotation_prefixes, likely_prefixes_);
    for (const ConfigKey* key : tightened_) assign(loaded_.config, *key, key->stricter == true);
    if (!log::parse_level(loaded_.config.log_level))
      warn(fmt::format("log-level {} is not debug, info, warning or error; using info",
                       printable(std::exchange(loaded_.config.log_level, "info"))));
    return std::move(loaded_);
  }

 private:
  static std::string where(const ConfigFile& file, const TomlSetting& setting) {
    return fmt::format("{}:{}", printable(file.path), setting.line);
  }

  bool assign_or_fail(const ConfigFile& file, const TomlSetting& setting, const ConfigKey& key,
                      Config& config) {
    try {
      assign(config, key, setting.value);
      return true;
    } catch (Error& error) {
      error.add_context("{}", where(file, setting));
      fail(error);
      return false;
    }
  }

  bool take_unknown(const ConfigFile& file, const TomlSetting& setting) {
    for (const ConfigKey& key : config_keys()) {
      if (!key.stricter || !equals_ignoring_case(key.name, setting.key.back())) continue;
      Config meant;
      if (!assign_or_fail(file, setting, key, meant)) return false;
      const bool is_stricter = meant.*std::get<bool Config::*>(key.member) == *key.stricter;
      if (is_stricter) append_new(tightened_, &key);
      warn(fmt::format("{}: the security key {} is in the wrong table, {}; move it {}",
                       where(file, setting), key.name,
                       is_stricter ? fmt::format("and its stricter value {} holds", *key.stricter)
                                   : "so it is ignored",
                       place_of(key)));
      return true;
    }
    if (loaded_.warnings.size() < most_warnings)
      warn(fmt::format("{}: unknown key {} is ignored; {}", where(file, setting),
                       printable(join(setting.key, ".")), suggestion_for(setting)));
    return true;
  }

  void warn(std::string warning) {
    if (loaded_.warnings.size() < most_warnings) loaded_.warnings.push_back(std::move(warning));
  }

  void fail(Error error) {
    error.suggest("correct the file");
    if (!loaded_.broken) loaded_.broken = std::move(error);
  }

  LoadedConfig loaded_;
  std::vector<const ConfigKey*> tightened_;
  Strings likely_variables_;
  Strings likely_prefixes_;
};

}  // namespace

std::string config_path_beside(const std::string& folder) {
  return join_path(folder, ".config/nvidia-container-runtime/config.toml");
}

std::string default_config_path() {
  if (std::string path = environment_variable("NVIDIA_CTK_CONFIG_FILE_PATH"); !path.empty())
    return path;
  if (const std::string self = own_path(); !self.empty())
    if (std::string path = config_path_beside(parent_path(self)); ::access(path.c_str(), F_OK) == 0)
      return path;
  const std::string home = environment_variable("XDG_CONFIG_HOME");
  return join_path(home.empty() ? "/etc" : home, "nvidia-container-runtime/config.toml");
}

LoadedConfig load_config(const std::string& path) {
  Loader loader;
  const auto read = [&](const std::string& file) {
    try {
      if (auto text = read_file_if_present(file, max_config_size))
        loader.read({file, std::move(*text)});
    } catch (const Error& error) {
      loader.note_unreadable(error);
    }
  };

  read(path);
  try {
    for (const std::string& name : list_folder(path + ".d"))
      if (const std::string file = join_path(path + ".d", name);
          name.ends_with(".toml") && !name.starts_with('.') && !is_folder(file))
        read(file);
  } catch (const Error& error) {
    loader.note_unreadable(error);
  }
  LoadedConfig loaded = std::move(loader).finish();
  loaded.path = path;
  return loaded;
}

LoadedConfig parse_config(const std::vector<ConfigFile>& files) {
  Loader loader;
  for (const ConfigFile& file : files) loader.read(file);
  return std::move(loader).finish();
}

}  // namespace nvshim::config
