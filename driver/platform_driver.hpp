// The driver of WSL2 or of a Tegra board. Neither is found by the version of the kernel's module,
// and its files keep their host paths in every mode. These functions are pure.
#pragma once

#include "driver/edits.hpp"

namespace nvshim::driver {

// `nvml` is an ordinary Linux host.
enum class HostKind { nvml, tegra, wsl };

// What a container can be given by itself: a GPU of a board, or on WSL2 all GPUs as one.
struct PlatformGpu {
  std::string id;    // This is how the ledger names it: by UUID, where that is known.
  std::string node;  // It tells this GPU from the others. A board's only GPU has none.
  Gpu gpu;           // It is empty on WSL2, and on a board without NVML.
  bool is_integrated = false;
  cdi::Edits edits;
};
using PlatformGpus = std::vector<PlatformGpu>;

struct PlatformFiles {
  std::vector<cdi::Mount> mounts;
  Strings links;  // Each reads TARGET::LINK.
  Strings library_folders;
  std::string nvml_library;  // This is a host path. Older Tegra releases have no NVML.
  std::string release;       // It is any text that changes with the driver.
};

struct PlatformDriver {
  HostKind kind = HostKind::tegra;
  PlatformFiles files;
  Strings compat_arguments;  // These are for enable-cuda-compat.
  PlatformGpus gpus;
};

// Returns the mounts of the driver's files, with the hooks that make them usable, but no nodes.
cdi::Edits platform_edits(const PlatformDriver& driver, const EditSettings& settings);

// `all` leaves out a sick GPU with a warning, and naming one is an Error. On WSL2 every id but
// `none` stands for all GPUs.
PlatformGpus select_platform_gpus(const PlatformDriver& driver, const std::string& id,
                                  Strings& warnings);
// Returns the warning for ids that WSL2 cannot keep to.
std::string describe_shared_node(const Strings& ids);

}  // namespace nvshim::driver
