#include "common/log.hpp"
#include "common/version.hpp"
#include "ctk/commands.hpp"

namespace nvshim::ctk {
namespace {

// Upstream's command prints only its help. Scripts may count on its success, so this never fails.
int print_info(const Arguments& args) {
  const config::LoadedConfig loaded = config::load_config(config_path(args));
  const auto runtime = result_of([&] { return config::find_low_level_runtime(loaded); });
  if (const auto& fault = loaded.broken ? loaded.broken : runtime.fault)
    log::warning(fault->what());
  commands::print(fmt::format(
      "Matches:           NVIDIA Container Toolkit {}\n"
      "Implementation:    nvshim {}\n"
      "Config file:       {}{}\n"
      "Mode:              {}\n"
      "Low-level runtime: {}\n"
      "\n`nvidia-container-cli info` lists the GPUs, and `nvidia-ctk doctor` checks this node.\n",
      UPSTREAM_VERSION, NVSHIM_VERSION, printable(loaded.path),
      exists(loaded.path) ? "" : " (absent)", config::name_of(loaded.config.mode),
      runtime.fault ? "none" : printable(runtime.value)));
  return 0;
}

}  // namespace

commands::Command info_command() {
  return {.names = "info",
          .summary = "Show the release, the config file, the mode and the low-level runtime",
          .example = "nvidia-ctk info",
          .run = print_info};
}

}  // namespace nvshim::ctk
