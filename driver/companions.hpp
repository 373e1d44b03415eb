// The devices that go with GPUs when a container asks: storage, networking and NVSwitch.
#pragma once

#include <array>

#include "driver/edits.hpp"

namespace nvshim::driver {

struct Companion {
  std::string_view mode;      // of `nvidia-ctk cdi generate`
  std::string_view variable;  // "enabled" asks for it
  std::string_view nodes;     // patterns, separated by commas
};

inline constexpr auto companions = std::to_array<Companion>({
    {"gds", "NVIDIA_GDS", "/dev/nvidia-fs*"},
    {"mofed", "NVIDIA_MOFED", "/dev/infiniband/uverbs*,/dev/infiniband/rdma_cm"},
    {"gdrcopy", "NVIDIA_GDRCOPY", "/dev/gdrdrv"},
    {"nvswitch", "NVIDIA_NVSWITCH", "/dev/nvidia-nvswitch*"},
});

// The paths in the device root that match a pattern such as /dev/nvidia*.
Strings matching_nodes(const Options& options, std::string_view pattern);
// The paths of the GPU driver's own nodes: not the companions', nor NVLink's.
Strings gpu_driver_nodes(const Options& options);
// Empty if the host has none of its nodes.
cdi::Edits companion_edits(const Companion& companion, const Options& options,
                           const EditSettings& settings);

}  // namespace nvshim::driver
