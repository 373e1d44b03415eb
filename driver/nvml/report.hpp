// What only NVML knows. It is asked in a separate program, and the answer is kept for the boot.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "driver/options.hpp"
#include "driver/procfs.hpp"

namespace nvshim::driver {

struct MigDevice {
  unsigned index = 0;
  std::string uuid;
  MigInstance instance;
};

struct Gpu {
  unsigned index = 0;  // NVML's, which is not the minor
  std::string fault;   // why it cannot be used; then the rest may be empty
  unsigned minor = 0;
  std::string uuid;
  std::string bus_id;  // such as 00000000:07:00.0
  std::string model;
  std::string brand;
  std::string architecture;  // its compute capability
  bool mig_capable = false;
  // These two change while the machine runs, so only a live report has them.
  bool mig_enabled = false;
  std::vector<MigDevice> mig_devices;
};

struct NvmlReport {
  std::string cuda_version;
  std::vector<Gpu> gpus;
};

// Reads the probe's output.
NvmlReport parse_nvml_report(std::string_view json);

// Runs the probe on `library`, a host path. With `only`, it leaves the other indices alone.
NvmlReport ask_nvml(const std::string& library, const Options& options, const Strings& only = {});
// What recall_nvml would find in the cache.
std::optional<NvmlReport> cached_nvml(const std::string& library, const std::string& situation);
// Like ask_nvml without MIG, from the cache if that was written for this boot and for `situation`.
NvmlReport recall_nvml(const std::string& library, const Options& options,
                       const std::string& situation);

}  // namespace nvshim::driver
