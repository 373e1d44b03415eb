// What only NVML knows. It is asked in a separate program, the probe.
#pragma once

#include "driver/options.hpp"
#include "driver/procfs.hpp"

namespace nvshim::driver {

struct MigDevice {
  unsigned index = 0;
  std::string uuid;
  MigInstance instance;
};

// The probe gives these two as a GPU's fault, in just these words.
inline constexpr std::string_view denied_fault = "this process may not open it";
inline constexpr std::string_view stuck_fault = "it does not answer";
inline constexpr std::string_view silent_fault = "the kernel's driver does not answer for it";

// On WSL2 and on Orin, a GPU may have this for its minor, and no PCI address.
inline constexpr unsigned no_minor = ~0U;

struct Gpu {
  unsigned index = 0;  // This is NVML's index, which is not the minor.
  std::string fault;   // If this says why it cannot be used, the rest may be empty.
  unsigned minor = 0;
  std::string uuid;
  std::string bus_id;  // NVML writes it as 00000000:07:00.0.
  std::string model;
  std::string brand;
  std::string architecture;  // This is its compute capability, such as 9.0.
  bool mig_capable = false;
  // These three change while the machine runs, so a cached report lacks them.
  bool mig_enabled = false;
  std::vector<MigDevice> mig_devices;
  std::string mig_fault;  // It says why some MIG devices may be missing from the list.

  // A newer libcuda than the driver's fails on GeForce and TITAN cards, with CUDA error 804.
  bool allows_forward_compatibility() const;
  // A DGX Station has a small GPU for its screen, which is not meant for jobs.
  bool is_display_adapter() const { return model.ends_with("DGX Display"); }
};

// A whole GPU, or one MIG instance of it.
struct Device {
  Gpu gpu;
  std::optional<MigInstance> mig;
};

struct NvmlReport {
  std::string cuda_version;
  std::string driver_version;  // It is needed only where procfs does not give it.
  std::vector<Gpu> gpus;
  std::string json;     // It is what the probe printed.
  bool is_old = false;  // It was saved over a minute ago.
};

// Runs the probe on `library`, which is a host path, and returns what it prints.
std::string run_nvml_probe(const std::string& library, const Options& options,
                           const Strings& arguments);
NvmlReport parse_nvml_report(std::string_view json);

}  // namespace nvshim::driver
