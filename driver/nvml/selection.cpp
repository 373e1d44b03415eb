#include "driver/nvml/selection.hpp"

namespace nvshim::driver {
namespace {

// Returns the domain, the bus and the device. The function after the dot is always 0.
std::optional<std::vector<unsigned>> parse_bus_id(std::string_view id) {
  std::vector<unsigned> numbers;
  if (id.ends_with(".0")) id.remove_suffix(2);
  for (const std::string_view piece : split(id, ':')) {
    const auto number = parse_integer<unsigned>(piece, 16);
    if (!number) return std::nullopt;
    numbers.push_back(*number);
  }
  return numbers.size() == 3 ? std::optional{numbers} : std::nullopt;
}

bool names_gpu(std::string_view id, const Gpu& gpu) {
  const auto bus_id = parse_bus_id(id);
  return parse_integer<unsigned>(id) == gpu.index ||
         (!id.empty() && equals_ignoring_case(id, gpu.uuid)) ||
         (bus_id && bus_id == parse_bus_id(gpu.bus_id));
}

bool names_mig(std::string_view id, const Gpu& gpu, const MigDevice& mig) {
  return id == fmt::format("{}:{}", gpu.index, mig.index) || equals_ignoring_case(id, mig.uuid);
}

std::string describe_fault(const Gpu& gpu) {
  return fmt::format("GPU {} cannot be used: {}", gpu.index, gpu.fault);
}

Error unknown_device(const std::string& id, const NvmlReport& report) {
  Strings known;
  for (const Gpu& gpu : report.gpus) {
    known.push_back(fmt::format("{} ({})", gpu.index, gpu.fault.empty() ? gpu.uuid : gpu.fault));
    for (const MigDevice& mig : gpu.mig_devices)
      known.push_back(fmt::format("{}:{} ({})", gpu.index, mig.index, mig.uuid));
  }
  return Error{fmt::format("device error: {}: unknown device: this host has {}", printable(id),
                           known.empty() ? "no GPU" : summarize(known, 64)),
               Remedy{"ask for one of those by index or whole UUID, or for all or none"}};
}

Device select_one(Host& host, const std::string& id) {
  // MIG-GPU-UUID/GI/CI is the only form that drivers before 470 have. procfs can answer it.
  if (is_mig_id(id) && contains(id, '/'))
    for (const Gpu& gpu : host.nvml().gpus)
      for (const MigInstance instance : host.procfs().mig_instances(gpu.minor))
        if (gpu.fault.empty() && equals_ignoring_case(id, stable_id({gpu, instance})))
          return {gpu, instance};

  const NvmlReport& report = is_mig_id(id) ? host.nvml_with_mig() : host.nvml();
  for (const Gpu& gpu : report.gpus) {
    for (const MigDevice& mig : gpu.mig_devices)
      if (names_mig(id, gpu, mig)) return {gpu, mig.instance};
    if (!names_gpu(id, gpu)) continue;
    if (gpu.fault.empty()) return {gpu, std::nullopt};
    throw Error{fmt::format("device error: {}: {}", printable(id), describe_fault(gpu)),
                Remedy{"look for Xid errors in dmesg, and reset the GPU or use another"}};
  }
  throw unknown_device(id, report);
}

std::vector<Device> select_all(Host& host, Strings& warnings) {
  std::vector<Device> devices;
  Strings faults;
  for (const Gpu& gpu : host.nvml().gpus) {
    if (!gpu.fault.empty()) {
      faults.push_back(describe_fault(gpu));
      continue;
    }
    devices.push_back({gpu, std::nullopt});
    for (const MigInstance instance : host.procfs().mig_instances(gpu.minor))
      devices.push_back({gpu, instance});
  }
  if (devices.empty())
    throw Error{
        "device error: all: " + (faults.empty() ? "this host has no GPU" : join(faults, "; ")),
        Remedy{"check `nvidia-smi -L` on the host, or ask for none"}};
  for (const std::string& fault : faults) warnings.push_back(fault + "; `all` leaves it out");
  return devices;
}

}  // namespace

std::vector<Device> select_devices(Host& host, const std::string& id, Strings& warnings) {
  if (equals_ignoring_case(id, "none")) return {};
  if (equals_ignoring_case(id, "all")) return select_all(host, warnings);
  return {select_one(host, id)};
}

std::string stable_id(const Device& device) {
  if (!device.mig) return device.gpu.uuid;
  return fmt::format("MIG-{}/{}/{}", device.gpu.uuid, device.mig->gi, device.mig->ci);
}

std::vector<unsigned> parse_imex_channels(const Strings& ids) {
  std::vector<unsigned> channels;
  for (const std::string& id : ids) {
    if (contains(Strings{"all", "none", "void"}, lowercase(id))) return {};
    const auto number = parse_integer<unsigned>(id);
    if (!number)
      throw Error{fmt::format("device error: IMEX channel {}: unknown device", printable(id)),
                  Remedy{"name channels by number"}};
    append_new(channels, *number);
  }
  return channels;
}

bool is_mig_id(std::string_view id) {
  return lowercase(id).starts_with("mig-") || std::ranges::count(id, ':') == 1;
}

const Gpu& gpu_with_minor(Host& host, unsigned minor) {
  for (const Gpu& gpu : host.nvml().gpus)
    if (gpu.fault.empty() && gpu.minor == minor) return gpu;
  throw unknown_device(fmt::format("/dev/nvidia{}", minor), host.nvml());
}

std::string short_bus_id(const Gpu& gpu) {
  const auto numbers = parse_bus_id(gpu.bus_id).value_or(std::vector<unsigned>(3));
  return fmt::format("{:04x}:{:02x}:{:02x}.0", numbers[0], numbers[1], numbers[2]);
}

}  // namespace nvshim::driver
