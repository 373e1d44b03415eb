// The devices that go with GPUs when a container asks: storage, networking, NVSwitch and DRM.
#pragma once

#include <array>

#include "driver/edits.hpp"

namespace nvshim::driver {

struct Companion {
  std::string_view mode;      // `nvidia-ctk cdi generate --mode` takes this name.
  std::string_view variable;  // A container sets this to "enabled".
  std::string_view nodes;     // These are patterns, separated by commas.
};

inline constexpr auto companions = std::to_array<Companion>({
    {"gds", "NVIDIA_GDS", "/dev/nvidia-fs*"},
    {"mofed", "NVIDIA_MOFED", "/dev/infiniband/uverbs*,/dev/infiniband/rdma_cm"},
    {"gdrcopy", "NVIDIA_GDRCOPY", "/dev/gdrdrv"},
    {"nvswitch", "NVIDIA_NVSWITCH", "/dev/nvidia-nvswitch*"},
});

// Returns the paths in the device root that match a pattern such as /dev/nvidia*.
Strings matching_nodes(const Options& options, std::string_view pattern);
// Returns the paths of the GPU driver's own nodes, without those of the companions and NVLink.
Strings gpu_driver_nodes(const Options& options);
// Adds whatever node the host has at `path`, if it has one.
void add_existing_node(cdi::Edits& edits, const EditSettings& settings, const Options& options,
                       const std::string& path);

// Returns the folder that sysfs has for an address such as 0000:07:00.0.
std::string pci_folder(const std::string& bus_id);
// A GPU's /dev/dri nodes change their numbers, so they are found by its PCI address.
cdi::Edits drm_edits(const std::string& bus_id, const Options& options,
                     const EditSettings& settings);
// The edits are empty if the host has none of the companion's nodes.
cdi::Edits companion_edits(const Companion& companion, const Options& options,
                           const EditSettings& settings);

}  // namespace nvshim::driver
