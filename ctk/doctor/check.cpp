#include "ctk/doctor/check.hpp"

#include "planner/nvidia.hpp"
#include "survey/stale_specs.hpp"

namespace nvshim::ctk::doctor {

Context::Context(config::LoadedConfig configuration)
    : loaded{std::move(configuration)},
      registry{cdi::Registry::scan(config().spec_dirs)},
      options{driver::options_of(config())},
      engines{find_engines()} {
  // In cdi mode the specs alone may say where a driver container has put its files.
  if (config().mode == config::Mode::cdi && options.root.empty())
    options.root = survey::recorded_root(registry, config().default_kind);
}

Finding finding_of(const Error& error, Status status) {
  // what() reads "cause; remedy".
  const std::string_view rest = std::string_view{error.what()}.substr(error.cause().size());
  return {status, error.cause(), advice(rest.starts_with("; ") ? rest.substr(2) : "correct that")};
}

std::string advice(std::string_view text) {
  std::string line = fmt::format("# {}", text);
  std::ranges::replace_if(
      line, [](unsigned char c) { return c < ' '; }, ' ');
  return line;
}

std::string shell_word(std::string_view text) {
  if (printable(text) == text) return std::string{text};
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '\''; };
  if (std::ranges::all_of(text, is_plain)) return fmt::format("'{}'", text);
  std::string word = "$'";
  for (const char c : text)
    word += is_plain(c) && c != '\\' ? std::string{c}
                                     : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  return word + "'";
}

std::string generate_command(const Context& context, const std::string& kind,
                             const std::string& path, const std::string& options) {
  if (kind != planner::gpu_kind && kind != planner::management_kind)
    return advice(
        fmt::format("have the program that provides {} write its spec afresh", printable(kind)));
  const std::string& config = context.loaded.path;
  const std::string root = survey::recorded_root(context.registry, kind);
  // Containers may ask by the names that the spec has now.
  const Strings names = context.registry.device_names(kind);
  const bool has_typed_names = std::ranges::any_of(names, [](const std::string& name) {
    return name.starts_with("gpu") || name.starts_with("mig");
  });
  return fmt::format(
      "nvidia-ctk{} cdi generate{}{}{}{} --output={}",
      config == config::default_config_path() ? "" : " --config " + shell_word(config),
      has_typed_names ? " --device-name-strategy=index,type-index,uuid" : "",
      kind == planner::management_kind ? " --mode=management" : "",
      root.empty() || !is_folder(root) ? "" : " --driver-root=" + shell_word(root), options,
      shell_word(path));
}

}  // namespace nvshim::ctk::doctor
