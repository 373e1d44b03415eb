#include "planner/planning.hpp"

#include "common/process.hpp"
#include "planner/wishes.hpp"

namespace nvshim::planner {

driver::Options driver_options(const Config& config) {
  return {.root = config.driver_root == "/" ? "" : config.driver_root,
          .ldcache = config.ldcache,
          .library_search_paths = config.library_search_paths,
          .probe_user = config.cli_user,
          .probe_environment = config.cli_environment};
}

std::string hook_program_path(const std::string& name) {
  return clean_path(
      absolute_path(contains(name, '/') ? name : find_helper(name).value_or("/usr/bin/" + name)));
}

std::string cdi_hook_program(const Config& config) {
  // The small program starts faster than `nvidia-ctk hook`, so it is used unless another is named.
  const bool is_named = !config.ctk_path.empty() && config.ctk_path != Config{}.ctk_path;
  return hook_program_path(is_named ? config.ctk_path : "nvidia-cdi-hook");
}

const cdi::Registry& Planning::registry() {
  if (!registry_) registry_ = cdi::Registry::scan(config.spec_dirs);
  return *registry_;
}

driver::Host& Planning::host() {
  if (host_) return *host_;
  load_driver(options);
  return host_.emplace(options);
}

void Planning::load_driver(const driver::Options& where, Capabilities also) const {
  if (config.load_kmods && caller.load_driver)
    caller.load_driver(where, capabilities_of(container, config, false) | also);
}

driver::EditSettings Planning::settings() const {
  driver::EditSettings settings{.hook_program = cdi_hook_program(config),
                                .disabled_hooks = config.nvcdi_disable_hooks,
                                .feature_flags = config.nvcdi_feature_flags};
  if (config.no_additional_gids_for_device_nodes)
    settings.feature_flags.emplace_back("no-additional-gids-for-device-nodes");
  return settings;
}

}  // namespace nvshim::planner
