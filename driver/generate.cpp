#include "driver/generate.hpp"

#include "cdi-lib/validate.hpp"
#include "common/log.hpp"
#include "common/process.hpp"
#include "common/versions.hpp"
#include "driver/companions.hpp"
#include "driver/exclusion.hpp"
#include "driver/nvml/selection.hpp"
#include "driver/platform_host.hpp"
#include "driver/prepare.hpp"

namespace nvshim::driver {
namespace {

void add_nodes(cdi::Edits& edits, const Generation& generation, Nodes nodes) {
  // An engine reads a node's type from the host, so each must exist. Whoever has an IMEX channel's
  // node may use it, so making one of those is for the administrator.
  restrict_creation(nodes, {.any = generation.may_create_nodes, .imex_channels = false});
  provide_nodes(nodes);
  for (const Node& node : nodes) add_node(edits, generation.settings, node.device);
}

Nodes control_nodes(const NodeTable& table, bool may_create) {
  if (!table.has_uvm())
    log::warning(
        "nvidia-uvm is not loaded, so CUDA will not work with this spec; run `nvidia-ctk "
        "system create-device-nodes --control-devices --load-kernel-modules` first");
  Nodes nodes = table.control_nodes();
  // Anyone may generate a spec, and only root can create these.
  std::erase_if(nodes, [&](const Node& node) {
    return !is_in_place(node) && (!may_create || is_rootless() || !node.creatable) &&
           node.device.path != "/dev/nvidiactl";
  });
  return nodes;
}

std::string name_of(const Device& device, const std::string& strategy) {
  const auto& migs = device.gpu.mig_devices;
  const auto mig = std::ranges::find(migs, device.mig, &MigDevice::instance);
  const bool is_mig = mig != migs.end();
  std::string index =
      std::to_string(device.gpu.index) + (is_mig ? fmt::format(":{}", mig->index) : "");
  if (strategy == "index") return index;
  if (strategy == "type-index") return (is_mig ? "mig" : "gpu") + index;
  return is_mig ? mig->uuid : device.gpu.uuid;
}

// A device must have some edit.
cdi::Device no_device() { return {.name = "none", .edits = {.env = {"NVCT_EMPTY_DEVICE="}}}; }

// Under crun, a rootless container's folder for these nodes can be closed to its user.
void open_caps_folder(cdi::Edits& edits, const EditSettings& settings) {
  if (std::ranges::any_of(edits.device_nodes, [](const cdi::DeviceNode& node) {
        return parent_path(node.path) == caps_folder;
      }))
    add_hook(edits, settings, "chmod", {"--mode", "755", "--path", std::string{caps_folder}});
}

// An engine applies a spec as it is written, so these GPUs must not be in it.
ExcludedGpus announced(ExcludedGpus excluded) {
  for (const ExcludedGpu& one : excluded)
    log::info(fmt::format("leaving out GPU {}, since exclude-gpus lists {}", one.index, one.id));
  return excluded;
}

ExcludedGpus gpus_to_leave_out(const Generation& generation, KernelGpus& kernel, Host& host) {
  return announced(find_excluded_gpus(generation.excluded_gpus, generation.options, kernel,
                                      [&]() -> Host& { return host; }));
}

cdi::Spec describe_gpus(const Generation& generation, KernelGpus& kernel) {
  Host host{generation.options, kernel};
  Strings warnings;
  for (const Gpu& gpu : host.live_nvml().gpus)
    if (!gpu.mig_fault.empty())
      warnings.push_back(describe_mig_fault(gpu) + "; the spec may lack some of them");
  std::vector<Device> devices;
  for (const std::string& id : generation.device_ids)
    append(devices, select_devices(host, id, warnings));
  for (const std::string& warning : warnings) log::warning(warning);
  for (const ExcludedGpu& excluded : gpus_to_leave_out(generation, kernel, host))
    std::erase_if(devices,
                  [&](const Device& device) { return device.gpu.minor == excluded.gpu.minor; });
  // A GPU in MIG mode is of use only by its instances, unless it is asked for by name.
  std::erase_if(devices, [&](const Device& device) {
    const bool is_known =
        std::ranges::count(device.gpu.mig_devices, device.mig, &MigDevice::instance) > 0;
    return device.mig ? !is_known
                      : device.gpu.mig_enabled && contains(generation.device_ids, "all");
  });

  cdi::Spec spec;
  const NodeTable table{generation.options};
  for (const Device& device : devices) {
    cdi::Edits edits;
    add_nodes(edits, generation, table.device_nodes(device));
    open_caps_folder(edits, generation.settings);
    if (!device.mig)
      edits.append(drm_edits(short_bus_id(device.gpu), generation.options, generation.settings));
    if (!device.gpu.allows_forward_compatibility()) {
      // A device's hooks run after the spec's own, so these take its choice of libcuda back.
      add_hook(edits, generation.settings, "enable-cuda-compat");
      add_library_folders(edits, generation.settings, {});
    }
    for (const std::string& strategy : generation.name_strategies)
      append_new(spec.devices, {.name = name_of(device, strategy), .edits = edits});
  }
  if (contains(generation.device_ids, "none")) spec.devices.push_back(no_device());

  add_nodes(spec.edits, generation, control_nodes(table, generation.may_create_nodes));
  spec.edits.append(driver_edits(host.installation(), generation.settings, {}));
  add_isolation_hooks(spec.edits, generation.settings);
  return spec;
}

cdi::Spec describe_management(const Generation& generation, KernelGpus& kernel) {
  Host host{generation.options, kernel};
  cdi::Device all{.name = "all"};
  for (const std::string& path : gpu_driver_nodes(generation.options))
    add_existing_node(all.edits, generation.settings, generation.options, path);
  leave_out(gpus_to_leave_out(generation, kernel, host), all.edits);
  open_caps_folder(all.edits, generation.settings);
  return {.devices = {all},
          .edits = driver_edits(host.installation(), generation.settings, {.graphics = false})};
}

cdi::Spec describe_imex_channels(const Generation& generation) {
  Strings ids = generation.device_ids;
  if (contains(ids, "all")) {
    ids.clear();
    const std::string prefix = join_path(imex_folder, "channel");
    for (const std::string& path : matching_nodes(generation.options, prefix + "[0-9]*"))
      ids.push_back(path.substr(prefix.size()));
  }
  cdi::Spec spec;
  const NodeTable table{generation.options};
  for (const unsigned channel : parse_imex_channels(ids)) {
    spec.devices.push_back({.name = std::to_string(channel)});
    add_nodes(spec.devices.back().edits, generation, {table.imex_channel(channel)});
  }
  return spec;
}

// A board's only GPU goes by its UUID only if it is to have no other name.
Strings names_of(const PlatformGpu& one, const Strings& strategies) {
  Strings names;
  for (const std::string& strategy : strategies)
    if (strategy != "uuid" || !one.node.empty() || strategies.size() == 1)
      names.push_back(name_of({one.gpu}, strategy));
  if (contains(names, ""))
    throw Error{"this board has no NVML that could give its GPU's UUID",
                Remedy{"use --device-name-strategy index"}};
  return names;
}

// With `as_one`, there is only the device `all`.
cdi::Spec describe_platform(const Generation& generation, PlatformHost& platform, bool as_one) {
  const PlatformDriver& driver = platform.driver();
  const ExcludedGpus excluded = announced(platform.excluded_gpus(generation.excluded_gpus));
  cdi::Spec spec{.edits = platform_edits(driver, generation.settings)};
  cdi::Device all{.name = "all"};
  Strings warnings;
  for (const std::string& id : generation.device_ids) {
    if (id == "none") append_new(spec.devices, no_device());
    if (driver.kind == HostKind::wsl && id != "none" && id != "all")
      warnings.push_back(describe_shared_node({id}));
    for (const PlatformGpu& one : select_platform_gpus(driver, id, warnings)) {
      if (std::ranges::count(excluded, one.gpu.index, &ExcludedGpu::index) > 0) continue;
      all.edits.append(one.edits);
      for (const std::string& name : as_one ? Strings{} : names_of(one, generation.name_strategies))
        append_new(spec.devices, {.name = name, .edits = one.edits});
    }
  }
  for (const std::string& warning : warnings) log::warning(warning);
  if (as_one && !all.edits.empty()) spec.devices.push_back(std::move(all));
  return spec;
}

// The spec gets the kind that the mode has by default. No two modes that can run on one host share
// one.
cdi::Spec describe_in_mode(const Generation& generation) {
  const auto with_kind = [](std::string kind, cdi::Spec spec) {
    spec.kind = std::move(kind);
    return spec;
  };
  const std::string mode = lowercase(generation.mode);
  KernelGpus kernel{generation.options};
  PlatformHost platform{generation.options, generation.csv, generation.settings, kernel};
  if (mode == "nvml") platform.assume(HostKind::nvml);
  if (mode == "csv") platform.assume(HostKind::tegra);
  if (mode == "wsl") platform.assume(HostKind::wsl);
  if (contains(Strings{"auto", "nvml", "csv", "wsl"}, mode))
    return with_kind("nvidia.com/gpu", platform.kind() == HostKind::nvml
                                           ? describe_gpus(generation, kernel)
                                           : describe_platform(generation, platform,
                                                               platform.kind() == HostKind::wsl));
  if (mode == "management")
    return with_kind("management.nvidia.com/gpu",
                     platform.kind() == HostKind::nvml
                         ? describe_management(generation, kernel)
                         : describe_platform(generation, platform, true));
  if (mode == "imex")
    return with_kind("nvidia.com/imex-channel", describe_imex_channels(generation));
  for (const Companion& companion : companions)
    if (mode == companion.mode)
      return with_kind("nvidia.com/" + mode,
                       {.devices = {{.name = "all",
                                     .edits = companion_edits(companion, generation.options,
                                                              generation.settings)}}});
  throw Error{
      fmt::format("invalid discovery mode {}", printable(mode)),
      Remedy{"use auto, nvml, management, csv, wsl, imex, gds, mofed, gdrcopy or nvswitch"}};
}

template <typename Item>
void drop_repeats(std::vector<Item>& items) {
  std::vector<Item> kept;
  for (Item& item : items) append_new(kept, std::move(item));
  items = std::move(kept);
}

void make_portable(cdi::Edits& edits) {
  for (cdi::DeviceNode& node : edits.device_nodes) {
    // Without them an engine asks the host's node, which is right after every boot.
    node.type.clear();
    if (node.major != fixed_major) node.major = node.minor = 0;
  }
  drop_repeats(edits.device_nodes);
  drop_repeats(edits.hooks);
  drop_repeats(edits.additional_gids);
  std::ranges::stable_sort(edits.device_nodes, {}, &cdi::DeviceNode::path);
  std::ranges::stable_sort(edits.mounts, {}, [](const cdi::Mount& mount) {
    return std::pair{std::ranges::count(mount.container_path, '/'), mount.container_path};
  });
}

}  // namespace

void fit_to_version(cdi::Spec& spec, std::string_view version, std::string_view advice) {
  if (Version::parse(version) >= Version::parse("0.7.0")) return;
  bool had_groups = !std::exchange(spec.edits.additional_gids, {}).empty();
  for (cdi::Device& device : spec.devices)
    had_groups = !std::exchange(device.edits.additional_gids, {}).empty() || had_groups;
  if (had_groups)
    log::warning(fmt::format("additionalGids needs CDI 0.7.0 and is left out{}", advice));
  spec.version = cdi::needed_version(spec).version;
}

cdi::Spec generate_spec(const Generation& generation) {
  if (!generation.highest_version.empty() && !contains(cdi::versions, generation.highest_version))
    throw Error{fmt::format("{} is not a CDI version", printable(generation.highest_version)),
                Remedy{"use " + join(Strings(cdi::versions.begin(), cdi::versions.end()))}};

  for (const std::string& strategy :
       generation.name_strategies.empty() ? Strings{""} : generation.name_strategies)
    if (!contains(Strings{"index", "type-index", "uuid"}, strategy))
      throw Error{"invalid name strategy " + printable(strategy),
                  Remedy{"use index, type-index or uuid"}};
  const bool is_whole = generation.mode == "management" ||
                        std::ranges::count(companions, generation.mode, &Companion::mode) > 0;
  if (generation.device_ids.empty() || (is_whole && generation.device_ids != Strings{"all"}))
    throw Error{fmt::format("mode {} cannot describe the devices [{}]", generation.mode,
                            printable(join(generation.device_ids, ","))),
                Remedy{"leave out --device-id for all of them"}};

  cdi::Spec spec = describe_in_mode(generation);
  if (spec.devices.empty() || spec.devices[0].edits.empty())
    throw Error{fmt::format("mode {} found no device nodes under {}", generation.mode,
                            printable(generation.options.node_on_host("/dev"))),
                Remedy{"load the driver that makes them, or correct --dev-root"}};
  const Strings usual = split_list(spec.kind, '/');
  spec.kind = fmt::format("{}/{}", generation.vendor.empty() ? usual[0] : generation.vendor,
                          generation.device_class.empty() ? usual[1] : generation.device_class);
  spec.edits.env.emplace_back(void_assignment);

  const auto has_device = [&](std::string_view name) {
    return std::ranges::count(spec.devices, name, &cdi::Device::name) > 0;
  };
  if (generation.with_all_device && !has_device("all") && !has_device("none")) {
    cdi::Device all{.name = "all"};
    for (const cdi::Device& device : spec.devices) all.edits.append(device.edits);
    spec.devices.push_back(std::move(all));
  }
  std::ranges::sort(spec.devices, {}, &cdi::Device::name);
  for (cdi::Device& device : spec.devices) make_portable(device.edits);
  make_portable(spec.edits);
  const std::string& highest = generation.highest_version;
  if (!highest.empty())
    fit_to_version(spec, highest, "; give non-root containers that group yourself");

  const cdi::VersionNeed need = cdi::needed_version(spec);
  if (!highest.empty() && Version::parse(need.version) > Version::parse(highest))
    throw Error{
        fmt::format("CDI {} is too old for {}", highest, need.feature),
        Remedy{fmt::format("allow {}; below 0.5.0, names need --device-name-strategy type-index",
                           need.version)}};
  spec.version = need.version;
  return spec;
}

}  // namespace nvshim::driver
