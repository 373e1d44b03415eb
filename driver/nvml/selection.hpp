// From device ids to GPUs and MIG instances.
#pragma once

#include "driver/host.hpp"

namespace nvshim::driver {

// An id is an index, a UUID, a PCI address, GPU:MIG indices, `all` or `none`, in any letter case.
// `all` leaves out a display adapter, and with a warning a sick GPU. Naming a sick one is an Error.
std::vector<Device> select_devices(Host& host, const std::string& id, Strings& warnings);
Gpu gpu_with_minor(Host& host, unsigned minor);

// The rest is pure.

// Whether the id is the GPU's index, UUID or PCI address.
bool names_gpu(std::string_view id, const Gpu& gpu);
// Returns an id that names this device even if the GPUs are renumbered.
std::string stable_id(const Device& device);
std::string describe_fault(const Gpu& gpu);
std::string describe_mig_fault(const Gpu& gpu);
// Judges by the id's form alone.
bool is_mig_id(std::string_view id);
// Returns the address as procfs and sysfs write it, such as 0000:07:00.0.
std::string short_bus_id(const Gpu& gpu);
// Returns channel numbers. The keywords `all`, `none` and `void` name no channel.
std::vector<unsigned> parse_imex_channels(const Strings& ids);

}  // namespace nvshim::driver
