// CUDA forward compatibility: preferring an image's libcuda when it is newer than the host's.
#pragma once

#include <optional>
#include <string>

#include "hook/rootfs/mounts.hpp"

namespace nvshim::hook {

// Either version may be empty. With a CUDA version, a library that has no note is never used.
struct CudaCompat {
  std::string host_driver_version;
  std::string host_cuda_version;
  std::string folder = "/usr/local/cuda/compat";
};

struct CompatLibrary {
  std::string version;              // It comes from the file's name.
  std::optional<std::string> note;  // This JSON names the drivers that it works with.
};

struct CompatChoice {
  bool use = false;
  std::string reason;
};

CompatChoice choose_cuda_compat(const CudaCompat& host, const CompatLibrary& library);

// Decides, logs the choice, and records it for update_library_cache, which must follow, in this
// process or another. With no version, it only withdraws an earlier start's choice.
void enable_cuda_compat(Mounts& container, const CudaCompat& compat);

}  // namespace nvshim::hook
