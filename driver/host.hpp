// This host's driver. Facts that cost time are found when first asked for.
#pragma once

#include <optional>
#include <string>

#include "driver/driver_files.hpp"
#include "driver/nvml/report.hpp"
#include "driver/options.hpp"
#include "driver/procfs.hpp"

namespace nvshim::driver {

class Host {
 public:
  // Throws if no driver is loaded, or if its libraries are not installed.
  explicit Host(Options options);

  const Options& options() const { return options_; }
  const Procfs& procfs() const { return procfs_; }
  const ConfinedRoot& root() const { return root_; }
  const std::string& version() const { return version_; }
  const Files& files() const { return files_; }

  // Normally from the cache, and without MIG devices.
  const NvmlReport& nvml();
  // Whether nvml() can answer without running the probe.
  bool remembers_nvml();
  // Straight from NVML, with MIG devices.
  const NvmlReport& live_nvml();
  // The same, but NVML is asked afresh only about the GPUs that have instances.
  const NvmlReport& nvml_with_mig();

 private:
  std::string nvml_library() const;
  std::string situation() const;

  Options options_;
  Procfs procfs_;
  std::string version_;
  ConfinedRoot root_;
  Files files_;
  std::optional<NvmlReport> nvml_;
  std::optional<NvmlReport> live_nvml_;
  bool has_mig_ = false;
};

}  // namespace nvshim::driver
