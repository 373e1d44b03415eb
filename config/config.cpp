#include "config/config.hpp"

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "common/process.hpp"
#include "config/keys.hpp"

namespace nvshim::config {
namespace {

using Settings = std::vector<TomlSetting>;

// Looking for the nearest key costs time, and nobody reads more warnings than this.
constexpr std::size_t most_warnings = 50;

std::string place_of(const ConfigKey& key) {
  return key.table.empty() ? "above the first table" : fmt::format("under [{}]", key.table);
}

// People write False and TRUE, as in other languages.
std::string with_truth_in_small_letters(std::string_view statement) {
  const auto [key, value] = cut(statement, "=").value_or(std::pair{"", ""});
  const std::string word = lowercase(trim(value.substr(0, value.find('#'))));
  return word == "true" || word == "false" ? fmt::format("{}= {}\n", key, word)
                                           : std::string{statement};
}

// Returns the statements of an invalid file that are valid on their own. The lines of the others go
// to `unreadable`.
Settings salvage(std::string_view text, Strings& unreadable) {
  // These bound the time that a file of unclosed lists can take.
  constexpr std::size_t longest_statement = 4096;
  int long_statements_left = 500;
  constexpr std::string_view broken_header = "[\n";
  Settings salvaged;
  std::string_view header;
  for (std::size_t lines_before = 0; !text.empty();) {
    const std::string_view line = text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1);
    const bool is_header = trim(line).starts_with('[');
    if (is_header) header = line.size() < 256 ? line : broken_header;
    // Below a broken header we read only the two keys that we cannot do without, by their names.
    std::string_view table = is_header ? "" : header;
    if (table == broken_header && trim(line).starts_with("runtimes"))
      table = "[nvidia-container-runtime]\n";
    if (table == broken_header && trim(line).starts_with("annotation-prefixes"))
      table = "[nvidia-container-runtime.modes.cdi]\n";
    const auto parse = [&](std::string_view statement) {
      return parse_toml_settings(
          fmt::format("{}{}", table, with_truth_in_small_letters(statement)));
    };
    std::string_view statement = line;
    auto parsed = parse(statement);
    if (contains(line, '=') && std::holds_alternative<TomlError>(parsed) &&
        long_statements_left-- > 0) {
      statement = text.substr(
          0, std::max(toml_statement_length(text.substr(0, longest_statement)), line.size()));
      parsed = parse(statement);
    }
    if (auto* settings = std::get_if<Settings>(&parsed)) {
      for (TomlSetting& setting : *settings)
        salvaged.push_back({setting.key, setting.value, lines_before + 1});
    } else {
      statement = line;
      if (is_header) header = broken_header;
      unreadable.emplace_back(trim(line));
    }
    lines_before += count_lines(statement);
    text.remove_prefix(statement.size());
  }
  return salvaged;
}

// If an unreadable line tries to set `key`, returns the words that follow the key. A pasted line of
// JSON, of a shell or of containerd's config may only mention it.
std::optional<Strings> attempted_value(std::string line, std::string_view key) {
  line = line.substr(0, line.find('#'));
  const std::size_t at = lowercase(line).find(key);
  if (at == std::string::npos) return std::nullopt;
  const std::size_t next = line.find_first_not_of("\"' \t", at + key.size());
  if (at != 0 && (next == std::string::npos || line[next] != '=')) return std::nullopt;
  std::ranges::replace_if(
      line, [](char c) { return contains(std::string_view{"=[]\"' \t"}, c); }, ',');
  return split_list(line.substr(at + key.size()));
}

// Says why the statements of an invalid file leave its meaning open, if they do. A repeated table,
// a key that is repeated with one value, and a capital in true or false do not.
std::optional<TomlError> find_ambiguity(const TomlError& error, std::string_view text,
                                        const Settings& settings, const Strings& unreadable) {
  if (!unreadable.empty()) {
    const auto lines = split(text, '\n');
    const auto assignment =
        error.line - 1 < lines.size() ? cut(lines[error.line - 1], "=") : std::nullopt;
    if (!assignment || !parse_toml_key(assignment->first)) return error;
    return TomlError{error.line, fmt::format("{}, at the key {}", error.cause,
                                             printable(trim(assignment->first)))};
  }
  std::map<std::string, const TomlSetting*> first_settings;
  for (const TomlSetting& setting : settings) {
    const TomlSetting& first =
        *first_settings.emplace(lowercase(join(setting.key, ".")), &setting).first->second;
    if (first.value != setting.value)
      return TomlError{setting.line, fmt::format("{} has another value on line {}",
                                                 printable(setting.key.back()), first.line)};
  }
  return std::nullopt;
}

class Loader {
 public:
  void read(const ConfigFile& file) {
    auto parsed = parse_toml_settings(file.text);
    const auto* error = std::get_if<TomlError>(&parsed);
    Strings unreadable;
    const Settings settings =
        error ? salvage(without_bom(file.text), unreadable) : std::get<Settings>(std::move(parsed));
    const auto fault =
        error ? find_ambiguity(*error, without_bom(file.text), settings, unreadable) : std::nullopt;
    if (fault)
      fail(Error{fmt::format("{}:{}: {}", printable(file.path), fault->line, fault->cause)});
    else if (error)
      warn(fmt::format("{}:{}: {}; the meaning is clear, but other programs will refuse the file",
                       printable(file.path), error->line, error->cause));

    std::vector<TomlValue> runtimes_values;
    bool runtimes_in_doubt = contains(file.text, '\0');
    for (const std::string& line : unreadable) {
      // A lone carriage return may hide any number of statements.
      if (attempted_value(line, "runtimes") || contains(line, '\r')) runtimes_in_doubt = true;
      append(likely_variables_, attempted_value(line, "swarm-resource").value_or(Strings{}));
      append(likely_prefixes_, attempted_value(line, "annotation-prefixes").value_or(Strings{}));
    }
    for (const TomlSetting& setting : settings) {
      const ConfigKey* key = find_config_key(join(setting.key, "."));
      const bool understood = key ? assign_or_fail(file, setting, *key, loaded_.config)
                                  : warn_of_unknown(file, setting);
      if (key) loaded_.file_that_sets[key->full_name()] = file.path;
      if (!equals_ignoring_case(setting.key.back(), "runtimes")) continue;
      if (key && understood && runtimes_values.size() < 2)
        append_new(runtimes_values, setting.value);
      // In a broken file, a stray `runtimes` may only have lost its table's header.
      if (!understood || (!key && fault)) runtimes_in_doubt = true;
    }
    if (runtimes_in_doubt || !runtimes_values.empty())
      loaded_.runtimes_certain = !runtimes_in_doubt && runtimes_values.size() == 1;
  }

  void note_unreadable(Error error) {
    fail(std::move(error));
    loaded_.runtimes_certain = false;
  }

  LoadedConfig finish() && {
    // A container that asks in one of these ways must be refused, not started without its GPU.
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

  // Returns false if the setting is a misplaced security key with a bad value.
  bool warn_of_unknown(const ConfigFile& file, const TomlSetting& setting) {
    for (const ConfigKey& key : config_keys()) {
      if (!key.stricter || !equals_ignoring_case(key.name, setting.key.back())) continue;
      Config meant;
      if (!assign_or_fail(file, setting, key, meant)) return false;
      const bool is_stricter = value_of(meant, key) == SpelledValue{*key.stricter};
      if (is_stricter) append_new(tightened_, &key);
      warn(fmt::format("{}: the security key {} is in the wrong table, {}; move it {}",
                       where(file, setting), key.name,
                       is_stricter ? fmt::format("and its stricter value {} holds", *key.stricter)
                                   : "so it is ignored",
                       place_of(key)));
      return true;
    }
    if (loaded_.warnings.size() >= most_warnings) return true;
    const std::string name = join(setting.key, ".");
    const ConfigKey& nearest = nearest_config_key(name);
    warn(fmt::format("{}: unknown key {} is ignored; the nearest is {} {}", where(file, setting),
                     printable(name), nearest.name, place_of(nearest)));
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

bool is_installers(const std::string& path) {
  return path.ends_with(config_path_beside("/toolkit"));
}

std::string set_through_installer(std::string_view key, std::string_view toml_value) {
  return fmt::format("set {} = {} in the installer's NVSHIM_CONFIG", key, toml_value);
}

std::string with_place_of_settings(std::string message, const LoadedConfig& loaded) {
  // A name without a dash, such as path, is an everyday word too.
  const auto is_mentioned = [&](const ConfigKey& key) {
    return contains(key.name, '-') && cut(message, key.name);
  };
  if (is_installers(loaded.path) &&
      (cut(message, "config.toml") || std::ranges::any_of(config_keys(), is_mentioned)))
    message += "; on this node, make that change in the installer's NVSHIM_CONFIG";
  return message;
}

std::string default_config_path() {
  if (std::string path = environment_variable("NVIDIA_CTK_CONFIG_FILE_PATH"); !path.empty())
    return path;
  if (const std::string self = own_path(); !self.empty())
    if (std::string path = config_path_beside(parent_path(self)); ::access(path.c_str(), F_OK) == 0)
      return path;
  // Rootless Podman sets this variable for every user, and only for `create`. So the variable alone
  // must not hide the system's config.
  if (const std::string home = environment_variable("XDG_CONFIG_HOME"); !home.empty())
    if (std::string path = join_path(home, "nvidia-container-runtime/config.toml");
        ::access(path.c_str(), F_OK) == 0 || is_folder(path + ".d"))
      return path;
  return "/etc/nvidia-container-runtime/config.toml";
}

Strings spec_folders(const Config& config) {
  Strings folders = config.spec_dirs;
  if (folders != Config{}.spec_dirs || !is_rootless()) return folders;
  std::string config_home = environment_variable("XDG_CONFIG_HOME");
  if (config_home.empty()) config_home = join_path(environment_variable("HOME"), ".config");
  for (const std::string& parent : {config_home, environment_variable("XDG_RUNTIME_DIR")})
    if (parent.starts_with('/')) append_new(folders, join_path(parent, "cdi"));
  return folders;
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
