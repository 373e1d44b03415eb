#include "common/version.hpp"
#include "ctk/commands.hpp"
#include "hook/cdi_hooks.hpp"
#include "hook/rootfs/entering.hpp"

int main(int argc, char** argv) {
  using namespace nvshim;
  commands::Command program{
      .names = "nvidia-ctk",
      .summary = "Set up and examine a node's GPU containers",
      .example = "nvidia-ctk cdi generate --output /var/run/cdi/nvidia.yaml",
      .options = {{"config,c", "FILE", "Use this config.toml", "NVIDIA_CTK_CONFIG"}},
      .subcommands = {ctk::explain_command(), ctk::doctor_command(), ctk::runtime_command(),
                      ctk::cdi_command(), ctk::config_command(), ctk::system_command(),
                      hook::cdi_hooks_command("hook")},
      .version =
          "NVIDIA Container Toolkit CLI version " NVSHIM_VERSION "\nimplementation: nvshim\n"};
  commands::add_standard_options(program, "NVIDIA_CTK_DEBUG", "NVIDIA_CTK_QUIET");
  return contains(Strings(argv, argv + argc), "hook") ? hook::run_as_hook(program, argc, argv)
                                                      : commands::run_main(program, argc, argv);
}
