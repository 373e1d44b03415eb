#include "config/keys.hpp"

#include <array>

#include "cdi-lib/names.hpp"
#include "config/capabilities.hpp"

namespace nvshim::config {
namespace {

constexpr std::string_view top;
constexpr std::string_view cli = "nvidia-container-cli";
constexpr std::string_view runtime = "nvidia-container-runtime";
constexpr std::string_view cdi_mode = "nvidia-container-runtime.modes.cdi";
constexpr std::string_view jit_mode = "nvidia-container-runtime.modes.jit-cdi";
constexpr std::string_view csv_mode = "nvidia-container-runtime.modes.csv";
constexpr std::string_view legacy_mode = "nvidia-container-runtime.modes.legacy";
constexpr std::string_view hook = "nvidia-container-runtime-hook";
constexpr std::string_view ctk = "nvidia-ctk";
constexpr std::string_view features = "features";
constexpr std::string_view own = "nvshim";

constexpr std::string_view mode_names = "auto, cdi, csv, jit-cdi, legacy";

constexpr ConfigKey security(std::string_view table, std::string_view name, bool Config::*member,
                             bool stricter) {
  return {table, name, member, {}, stricter};
}

constexpr auto keys = std::to_array<ConfigKey>({
    security(top, "accept-nvidia-visible-devices-as-volume-mounts", &Config::accept_volume_mounts,
             false),
    security(top, "accept-nvidia-visible-devices-envvar-when-unprivileged",
             &Config::accept_envvar_when_unprivileged, false),
    security(top, "disable-require", &Config::disable_require, false),
    {top, "supported-driver-capabilities", &Config::supported_driver_capabilities},
    {top, "swarm-resource", &Config::swarm_resource},

    {cli, "debug", &Config::cli_debug},
    {cli, "environment", &Config::cli_environment},
    {cli, "ldcache", &Config::ldcache},
    {cli, "ldconfig", &Config::ldconfig},
    {cli, "load-kmods", &Config::load_kmods},
    {cli, "no-cgroups", &Config::no_cgroups},
    {cli, "no-pivot", &Config::no_pivot},
    {cli, "path", &Config::cli_path},
    {cli, "root", &Config::driver_root},
    {cli, "user", &Config::cli_user},

    {runtime, "debug", &Config::runtime_debug},
    {runtime, "log-level", &Config::log_level},
    {runtime, "mode", &Config::mode, mode_names},
    {runtime, "runtimes", &Config::runtimes},
    {cdi_mode, "annotation-prefixes", &Config::annotation_prefixes},
    {cdi_mode, "default-kind", &Config::default_kind},
    {cdi_mode, "spec-dirs", &Config::spec_dirs},
    {csv_mode, "compat-container-root", &Config::csv_compat_container_root},
    {csv_mode, "mount-spec-path", &Config::csv_mount_spec_path},
    {jit_mode, "nvcdi-disable-hooks", &Config::nvcdi_disable_hooks},
    {jit_mode, "nvcdi-feature-flags", &Config::nvcdi_feature_flags},
    {legacy_mode, "cuda-compat-mode", &Config::cuda_compat_mode, "ldconfig, mount, hook, disabled"},

    {hook, "path", &Config::hook_path},
    {hook, "skip-mode-detection", &Config::skip_mode_detection},
    {ctk, "path", &Config::ctk_path},

    security(features, "allow-cuda-compat-libs-from-container",
             &Config::allow_cuda_compat_libs_from_container, false),
    security(features, "allow-ldconfig-from-container", &Config::allow_ldconfig_from_container,
             false),
    {features, "allow-unknown-oci-spec-fields", &Config::allow_unknown_oci_spec_fields},
    {features, "disable-cuda-compat-lib-hook", &Config::disable_cuda_compat_lib_hook},
    security(features, "disable-imex-channel-creation", &Config::disable_imex_channel_creation,
             true),
    security(features, "ignore-imex-channel-requests", &Config::ignore_imex_channel_requests, true),
    security(features, "no-additional-gids-for-device-nodes",
             &Config::no_additional_gids_for_device_nodes, true),

    {own, "library-search-paths", &Config::library_search_paths},
    security(own, "enforce-requirements", &Config::enforce_requirements, true),
    {own, "require-kubelet-allocation", &Config::require_kubelet_allocation, "false, warn, true",
     true},
    {own, "kubelet-exempt-namespaces", &Config::kubelet_exempt_namespaces},
    {own, "exclude-gpus", &Config::exclude_gpus},
    {own, "audit-log", &Config::audit_log},
    {own, "required-sockets", &Config::required_sockets},
    {own, "forward-without-driver", &Config::forward_without_driver},
    {own, "kubelet-checkpoint", &Config::kubelet_checkpoint},
});

[[noreturn]] void refuse(const ConfigKey& key, std::string_view expected) {
  throw Error{fmt::format("{} must be {}", key.name, expected)};
}

void convert(const ConfigKey& key, const TomlValue& value, bool& flag) {
  const auto* text = std::get_if<std::string>(&value);
  const std::string word = text ? lowercase(trim(*text)) : "";
  if (const bool* given = std::get_if<bool>(&value))
    flag = *given;
  else if (word == "true" || word == "false")
    flag = word == "true";
  else
    refuse(key, "true or false");
}

void convert(const ConfigKey& key, const TomlValue& value, std::string& text) {
  const auto* given = std::get_if<std::string>(&value);
  if (!given || contains(*given, '\0')) refuse(key, "a string in quotes");
  if (key.name == "default-kind" && given->empty()) return;
  if (key.name == "default-kind" && !cdi::is_valid_kind(*given))
    refuse(key, "vendor/class, such as nvidia.com/gpu, not " + printable(*given));
  if (key.name == "supported-driver-capabilities" &&
      !std::ranges::all_of(split_list(*given), [](const std::string& name) {
        return capability::parse(name).has_value();
      }))
    refuse(key, fmt::format("all, or some of {}", join(capability::names(capability::all), ",")));
  if (key.name == "audit-log" && !given->empty() && !given->starts_with('/'))
    refuse(key, "an absolute path, not " + printable(*given));
  text = *given;
}

template <typename Enum>
void convert(const ConfigKey& key, const TomlValue& value, Enum& choice) {
  std::string word;
  convert(key, value, word);
  // Tools that write every key leave "" for one that was never set. The default comes first.
  const Strings choices = split_list(key.choices);
  const auto found =
      word.empty() ? choices.begin() : std::ranges::find(choices, lowercase(trim(word)));
  if (found == choices.end())
    refuse(key, fmt::format("one of {}, not {}", key.choices, printable(word)));
  choice = static_cast<Enum>(found - choices.begin());
}

void convert(const ConfigKey& key, const TomlValue& value, AllocationRule& rule) {
  const bool* flag = std::get_if<bool>(&value);
  const auto* text = std::get_if<std::string>(&value);
  if (!flag && (!text || text->empty())) refuse(key, R"(true, false or "warn")");
  convert<AllocationRule>(key, flag ? fmt::format("{}", *flag) : *text, rule);
}

// A Jetson's UUID has no prefix.
bool is_gpu_index_or_uuid(const std::string& id) {
  const std::string uuid = id.substr(lowercase(id).starts_with("gpu-") ? 4 : 0);
  return parse_integer<unsigned>(id) ||
         (uuid.size() == 36 && lowercase(uuid).find_first_not_of("0123456789abcdef-") == uuid.npos);
}

bool is_namespace_name(const std::string& name) {
  return !name.empty() &&
         name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-") == std::string::npos;
}

void convert(const ConfigKey& key, const TomlValue& value, Strings& list) {
  const bool lists_gpus = key.name == "exclude-gpus";
  if (const auto* given = std::get_if<Strings>(&value))
    list = *given;
  else if (const auto* mixed = std::get_if<WithNumbers>(&value); mixed && lists_gpus)
    list = mixed->items;
  else if (const auto* single = std::get_if<std::string>(&value))
    list = single->empty() ? Strings{} : Strings{*single};
  else
    refuse(key, R"(a list of strings, such as ["a", "b"])");

  // A mistyped item would match nothing, and nobody would notice.
  for (const std::string& item : list) {
    if (lists_gpus && !is_gpu_index_or_uuid(item))
      refuse(key, "a list of whole GPUs, each by its index or its UUID, not " + printable(item));
    if (key.name == "kubelet-exempt-namespaces" && !is_namespace_name(item))
      refuse(key, "a list of namespaces, each by its exact name, not " + printable(item));
  }
}

}  // namespace

std::string name_of(Mode mode) { return split_list(mode_names).at(static_cast<std::size_t>(mode)); }

std::string ConfigKey::full_name() const {
  return table.empty() ? std::string{name} : fmt::format("{}.{}", table, name);
}

std::span<const ConfigKey> config_keys() { return keys; }

const ConfigKey* find_config_key(std::string_view full_name) {
  const std::size_t dot = full_name.rfind('.');
  const std::string_view table = full_name.substr(0, dot == std::string_view::npos ? 0 : dot);
  for (const ConfigKey& key : keys)
    if (equals_ignoring_case(key.name, full_name.substr(dot + 1)) &&
        equals_ignoring_case(key.table, table))
      return &key;
  return nullptr;
}

const ConfigKey& nearest_config_key(std::string_view full_name) {
  Strings names;
  for (const ConfigKey& key : keys) names.emplace_back(key.name);
  const std::string name = nearest(lowercase(full_name.substr(full_name.rfind('.') + 1)), names);
  // Some names, such as path, are in several tables.
  Strings full_names;
  for (const ConfigKey& key : keys)
    if (key.name == name) full_names.push_back(key.full_name());
  return *find_config_key(nearest(full_name, full_names));
}

void assign(Config& config, const ConfigKey& key, const TomlValue& value) {
  std::visit([&](auto member) { convert(key, value, config.*member); }, key.member);
}

SpelledValue value_of(const Config& config, const ConfigKey& key) {
  return std::visit(
      [&]<typename Value>(Value Config::*member) -> SpelledValue {
        if constexpr (std::is_enum_v<Value>) {
          const std::string word =
              split_list(key.choices).at(static_cast<std::size_t>(config.*member));
          return word == "true" || word == "false" ? SpelledValue{word == "true"} : word;
        } else {
          return config.*member;
        }
      },
      key.member);
}

}  // namespace nvshim::config
