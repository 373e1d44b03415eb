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

bool names_mig(std::string_view id, const Gpu& gpu, const MigDevice& mig) {
  return id == fmt::format("{}:{}", gpu.index, mig.index) || equals_ignoring_case(id, mig.uuid);
}

std::string describe_hidden(const Strings& hidden) {
  return fmt::format(
      "NVML hides {} from this process, as it does a GPU that is drained or that "
      "the cgroup denies",
      summarize(hidden));
}

Error unknown_device(const std::string& id, Host& host) {
  Strings known;
  for (const Gpu& gpu : host.nvml().gpus) {
    if (is_mig_id(id) && !gpu.mig_fault.empty())
      return Error{fmt::format("device error: {}: {}", printable(id), describe_mig_fault(gpu)),
                   Remedy{"check that `nvidia-smi -L` lists it on the host, and look in dmesg"}};
    known.push_back(fmt::format("{} ({})", gpu.index, gpu.fault.empty() ? gpu.uuid : gpu.fault));
    for (const MigDevice& mig : gpu.mig_devices)
      known.push_back(fmt::format("{}:{} ({})", gpu.index, mig.index, mig.uuid));
  }
  const Strings hidden = host.hidden_gpus();
  return Error{fmt::format("device error: {}: unknown device: this host has {}{}", printable(id),
                           known.empty() ? "no GPU" : summarize(known, 64),
                           hidden.empty() ? "" : "; " + describe_hidden(hidden)),
               Remedy{"ask for one of those by index or whole UUID, or for all or none"}};
}

// The result may be a sick GPU.
std::optional<Device> find_device(Host& host, const std::string& id) {
  // MIG-GPU-UUID/GI/CI is the only form that drivers before 470 have. procfs can answer it.
  if (is_mig_id(id) && contains(id, '/')) {
    for (const Gpu& gpu : host.nvml().gpus)
      for (const MigInstance instance : host.procfs().mig_instances(gpu.minor))
        if (equals_ignoring_case(id, stable_id({gpu, instance}))) return Device{gpu, instance};
  }
  const auto parent =
      is_mig_id(id) ? parse_integer<unsigned>(id.substr(0, id.find(':'))) : std::nullopt;
  for (const Gpu& gpu : (is_mig_id(id) ? host.nvml_with_mig(parent) : host.nvml()).gpus) {
    for (const MigDevice& mig : gpu.mig_devices)
      if (names_mig(id, gpu, mig)) return Device{gpu, mig.instance};
    if (names_gpu(id, gpu) || (parent == gpu.index && !gpu.fault.empty())) return Device{gpu};
  }
  return std::nullopt;
}

Device select_one(Host& host, const std::string& id) {
  std::optional<Device> device = find_device(host, id);
  // NVML has just been asked about MIG devices, so only a sick GPU can hide one.
  const Doubt doubt = device || is_mig_id(id) ? Doubt::sick_gpu : Doubt::unknown_device;
  if ((!device || !device->gpu.fault.empty()) && host.ask_again(doubt))
    device = find_device(host, id);
  if (!device) throw unknown_device(id, host);
  if (!device->gpu.fault.empty())
    throw Error{fmt::format("device error: {}: {}", printable(id), describe_fault(device->gpu)),
                Remedy{"look for Xid errors in dmesg, and reset the GPU or use another"}};
  return *device;
}

std::vector<Device> select_all(Host& host, Strings& warnings) {
  if (!std::ranges::all_of(host.nvml().gpus, &std::string::empty, &Gpu::fault))
    host.ask_again(Doubt::sick_gpu);
  std::vector<Device> devices;
  Strings faults;
  for (const Gpu& gpu : host.nvml().gpus) {
    if (!gpu.fault.empty()) faults.push_back(describe_fault(gpu));
    if (!gpu.fault.empty() || gpu.is_display_adapter()) continue;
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
  const bool is_all = equals_ignoring_case(id, "all");
  std::vector<Device> devices =
      is_all ? select_all(host, warnings) : std::vector{select_one(host, id)};
  if (const Strings hidden = host.hidden_gpus(); !hidden.empty() && (is_all || is_digit(id[0])))
    append_new(warnings, describe_hidden(hidden) + ", so indices and `all` count only the others");
  return devices;
}

bool names_gpu(std::string_view id, const Gpu& gpu) {
  const auto bus_id = parse_bus_id(id);
  return parse_integer<unsigned>(id) == gpu.index ||
         (!id.empty() && equals_ignoring_case(id, gpu.uuid)) ||
         (bus_id && bus_id == parse_bus_id(gpu.bus_id));
}

std::string describe_fault(const Gpu& gpu) {
  return fmt::format("GPU {} cannot be used: {}", gpu.index, gpu.fault);
}

std::string describe_mig_fault(const Gpu& gpu) {
  return fmt::format("NVML cannot list the MIG devices of GPU {}: {}", gpu.index, gpu.mig_fault);
}

std::string stable_id(const Device& device) {
  if (!device.mig) return device.gpu.uuid;
  return fmt::format("MIG-{}/{}/{}", device.gpu.uuid, device.mig->gi, device.mig->ci);
}

std::vector<unsigned> parse_imex_channels(const Strings& ids) {
  std::vector<unsigned> channels;
  std::set<unsigned> seen;
  for (const std::string& id : ids) {
    if (contains(Strings{"all", "none", "void"}, lowercase(id))) return {};
    const auto number = parse_integer<unsigned>(id);
    if (!number)
      throw Error{fmt::format("device error: IMEX channel {}: unknown device", printable(id)),
                  Remedy{"name channels by number"}};
    if (seen.insert(*number).second) channels.push_back(*number);
  }
  return channels;
}

bool is_mig_id(std::string_view id) {
  return lowercase(id).starts_with("mig-") || std::ranges::count(id, ':') == 1;
}

Gpu gpu_with_minor(Host& host, unsigned minor) {
  do {
    for (const Gpu& gpu : host.nvml().gpus)
      if (gpu.fault.empty() && gpu.minor == minor) return gpu;
  } while (host.ask_again(Doubt::sick_gpu));
  throw unknown_device(fmt::format("/dev/nvidia{}", minor), host);
}

std::string short_bus_id(const Gpu& gpu) {
  const auto numbers = parse_bus_id(gpu.bus_id).value_or(std::vector<unsigned>(3));
  return fmt::format("{:04x}:{:02x}:{:02x}.0", numbers[0], numbers[1], numbers[2]);
}

}  // namespace nvshim::driver
