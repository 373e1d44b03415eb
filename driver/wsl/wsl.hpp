// WSL2, where the driver is Windows's. Its Linux files lie in a driver store, a folder that gets a
// new name with each update.
#pragma once

#include "driver/platform_driver.hpp"

namespace nvshim::driver {

inline constexpr std::string_view wsl_node = "/dev/dxg";

bool is_wsl(const Options& options);

// Asks libdxcore, through the probe, which store is in use. Windows keeps the old ones, so no
// earlier answer can be trusted. The first mount is libdxcore's, and `release` is the store.
PlatformFiles find_wsl_files(const Options& options);
PlatformGpu find_wsl_gpu(const Options& options, const EditSettings& settings);

// Returns the store that `path` is the libcuda of, or "". This is pure.
std::string driver_store_of(const std::string& path);

}  // namespace nvshim::driver
