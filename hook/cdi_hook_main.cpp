#include "common/version.hpp"
#include "hook/cdi_hooks.hpp"
#include "hook/rootfs/entering.hpp"

int main(int argc, char** argv) {
  using namespace nvshim;
  commands::Command program = hook::cdi_hooks_command("nvidia-cdi-hook");
  program.version = "NVIDIA CDI Hook version " VERSION_LINES;
  commands::add_standard_options(program, "NVIDIA_CTK_DEBUG,NVIDIA_CDI_DEBUG",
                                 "NVIDIA_CTK_QUIET,NVIDIA_CDI_QUIET");
  return hook::run_as_hook(program, argc, argv);
}
