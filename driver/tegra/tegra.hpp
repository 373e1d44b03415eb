// Tegra boards, whose driver is described by CSV files instead of discovered. One list serves
// several boards, so whatever it names and the host lacks is left out.
#pragma once

#include "driver/platform_driver.hpp"
#include "driver/tegra/csv.hpp"

namespace nvshim::driver {

// Whether the release file or the SoC's family says that this is a board.
bool has_tegra_marker(const Options& options);
bool is_integrated_name(std::string_view model);

PlatformFiles find_tegra_files(const std::vector<CsvEntry>& entries, const Strings& ignored_links,
                               const Options& options);
// Unless NVML has `reported` several GPUs, there is one, and it has the nodes of every dev line.
PlatformGpus find_tegra_gpus(const std::vector<CsvEntry>& entries, const std::vector<Gpu>& reported,
                             const Options& options, const EditSettings& settings,
                             KernelGpus& kernel);

// Whether NVML's answer has the kernel's discrete GPUs. The kernel may not list the integrated one.
bool board_agrees_with_kernel(const NvmlReport& report, KernelGpus& kernel);

}  // namespace nvshim::driver
