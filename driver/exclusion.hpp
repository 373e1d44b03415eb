// The GPUs that exclude-gpus keeps from every container.
#pragma once

#include "driver/host.hpp"
#include "driver/platform_driver.hpp"

namespace nvshim::driver {

struct ExcludedGpu {
  std::string id;  // This is how the config names it.
  unsigned index = 0;
  ProcGpu gpu;
  Strings node_paths;  // These are its own node, its DRM nodes and those of its MIG instances.

  bool owns(const cdi::DeviceNode& node) const;
  bool is_named(std::string_view device) const;
};
using ExcludedGpus = std::vector<ExcludedGpu>;

// An id that names no GPU of this host is passed over, since one list serves a whole fleet. `host`
// is called only if the kernel's list leaves an id open.
ExcludedGpus find_excluded_gpus(const Strings& ids, const Options& options, KernelGpus& kernel,
                                const std::function<Host&()>& host);
ExcludedGpus find_excluded_gpus(const Strings& ids, const PlatformGpus& gpus);

// Takes out the GPUs' nodes, and the links that hooks would make to them. This is pure.
void leave_out(const ExcludedGpus& excluded, cdi::Edits& edits);

}  // namespace nvshim::driver
