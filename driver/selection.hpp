// From device ids to GPUs and MIG instances.
#pragma once

#include <optional>
#include <vector>

#include "config/capabilities.hpp"
#include "driver/host.hpp"

namespace nvshim::driver {

// A whole GPU, or one MIG instance of it.
struct Device {
  Gpu gpu;
  std::optional<MigInstance> mig;
};

// What one container is to have of the driver.
struct Selection {
  std::vector<Device> devices;
  Capabilities capabilities = 0;
  std::vector<unsigned> imex_channels;
  bool mig_config = false;
  bool mig_monitor = false;

  // Each GPU once.
  std::vector<Gpu> gpus() const;
  // A newer libcuda than the driver's fails on GeForce and TITAN cards, with CUDA error 804.
  bool allows_forward_compatibility() const;
};

// Ids are an index, a UUID, a PCI address, GPU:MIG indices, `all` or `none`, in any letter case.
// `all` leaves out a sick GPU and says so in `warnings`; naming one is an Error.
std::vector<Device> select_devices(Host& host, const Strings& ids, Strings& warnings);

// Returns channel numbers. The keywords `all`, `none` and `void` name no channel.
std::vector<unsigned> parse_imex_channels(const Strings& ids);

// By its form alone.
bool is_mig_id(std::string_view id);
const Gpu& gpu_with_minor(Host& host, unsigned minor);

// The address as procfs and sysfs write it, such as 0000:07:00.0.
std::string short_bus_id(const Gpu& gpu);

}  // namespace nvshim::driver
