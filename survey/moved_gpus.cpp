#include "survey/moved_gpus.hpp"

#include "common/files.hpp"
#include "driver/nvml/selection.hpp"
#include "planner/nvidia.hpp"
#include "survey/moved_mig_devices.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

// What a spec file says of the GPU that had a certain minor.
struct RecordedGpu {
  std::string uuid;
  std::optional<unsigned> index;
};

// Returns the GPU's index in the names that the generators give: 1, gpu1, 1:0 and mig1:0.
std::optional<unsigned> gpu_index_in(std::string_view name) {
  if (name.starts_with("gpu") || name.starts_with("mig")) name.remove_prefix(3);
  return parse_integer<unsigned>(name.substr(0, name.find(':')));
}

// A node that has been given another name in the container is its author's own choice.
std::optional<unsigned> written_minor_of(const cdi::DeviceNode& node) {
  return node.path_on_host().ends_with(node.path) ? gpu_minor_of(node.path) : std::nullopt;
}

std::vector<unsigned> written_minors_in(const cdi::Edits& edits) {
  std::vector<unsigned> minors;
  for (const cdi::DeviceNode& node : edits.device_nodes)
    if (const auto minor = written_minor_of(node)) minors.push_back(*minor);
  return minors;
}

// A number is NVML's index only in a generated file. In one written by hand it is just a name.
RecordedGpu recorded_gpu(const cdi::Definition& definition, unsigned minor) {
  const cdi::Spec& spec = definition.file->spec;
  const std::string& own_name = definition.device->name;
  RecordedGpu gpu;
  for (const cdi::Device& device : spec.devices) {
    if (written_minors_in(device.edits) != std::vector{minor}) continue;
    // If two names claim the node, the one that is asked for counts.
    const bool is_own = device.name == own_name;
    if (device.name.starts_with("GPU-") && (is_own || gpu.uuid.empty())) gpu.uuid = device.name;
    if (is_generated(spec) && gpu_index_in(device.name) && (is_own || !gpu.index))
      gpu.index = gpu_index_in(device.name);
  }
  // Where a UUID is known, the index matters only to a request that goes by it.
  if (!gpu.uuid.empty() && !gpu_index_in(own_name)) gpu.index.reset();
  return gpu;
}

driver::ProcGpu as_listed(const driver::Gpu& gpu) {
  return {driver::short_bus_id(gpu), gpu.minor, gpu.uuid};
}

// Whether the GPU may be one of those that do not answer, even after they have had another chance.
bool may_be_silent(const RecordedGpu& recorded, unsigned written_minor,
                   driver::KernelGpus& kernel) {
  const auto is_found = [&] {
    return recorded.uuid.empty() ? kernel.with_minor(written_minor)
                                 : kernel.with_uuid(recorded.uuid);
  };
  if (!is_found()) kernel.ask_again();
  return !is_found() && !kernel.silent().empty();
}

driver::ProcGpu find_by_uuid(const std::string& uuid, const HostNow& host) {
  if (const driver::ProcGpu* gpu = host.kernel.with_uuid(uuid)) return *gpu;
  // The kernel learns a UUID only when the GPU is first opened.
  if (std::ranges::any_of(host.kernel.answering(), &std::string::empty, &driver::ProcGpu::uuid))
    return as_listed(host.ask_nvml(uuid).gpu);
  throw Error{
      fmt::format("device error: {}: unknown device: this host no longer has it", printable(uuid))};
}

std::optional<driver::ProcGpu> find_now(const RecordedGpu& recorded, unsigned written_minor,
                                        const HostNow& host) {
  std::optional<driver::ProcGpu> gpu;
  if (!recorded.uuid.empty())
    gpu = find_by_uuid(recorded.uuid, host);
  else if (const driver::ProcGpu* listed = host.kernel.with_minor(written_minor))
    gpu = *listed;
  if (!recorded.index || (gpu && host.kernel.position_of(*gpu) == recorded.index)) return gpu;

  driver::ProcGpu by_index = as_listed(host.ask_nvml(std::to_string(*recorded.index)).gpu);
  if (!recorded.uuid.empty() && !equals_ignoring_case(by_index.uuid, recorded.uuid))
    throw Error{fmt::format("device error: GPU {} was {}, and is now {}", *recorded.index,
                            printable(recorded.uuid), by_index.uuid)};
  return by_index;
}

void move_node(cdi::DeviceNode& node, const driver::ProcGpu& gpu, SpecPart& part) {
  const std::string path = fmt::format("/dev/nvidia{}", gpu.minor);
  part.warnings.push_back(
      fmt::format("{} gives {} the node {}, but it now has {}, which is used; "
                  "generate the spec again",
                  printable(part.file), gpu.uuid, node.path, path));
  part.outdated_nodes.push_back(node.path);
  if (!node.host_path.empty())
    node.host_path = node.host_path.substr(0, node.host_path.size() - node.path.size()) + path;
  node.path = path;
  if (node.major != 0) node.minor = gpu.minor;
}

bool is_drm_node(const cdi::DeviceNode& node) { return parent_path(node.path) == "/dev/dri"; }
bool is_render_node(const cdi::DeviceNode& node) {
  return node.path.starts_with("/dev/dri/render");
}

// The root of a spec's own DRM node says where the others are.
cdi::Edits current_drm_edits(const cdi::Edits& written, const cdi::DeviceNode& sample,
                             const Strings& bus_ids, driver::Options options) {
  const std::string& host_path = sample.path_on_host();
  if (host_path.ends_with(sample.path))
    options.dev_root = join_path(host_path.substr(0, host_path.size() - sample.path.size()), "/");
  driver::EditSettings settings{.disabled_hooks = {"all"}};
  for (const cdi::Hook& hook : written.hooks)
    if (!drm_links_of(hook).empty()) settings = {.hook_program = hook.path};

  cdi::Edits current;
  for (const std::string& bus_id : bus_ids)
    current.append(driver::drm_edits(bus_id, options, settings));
  // A spec that gives only render nodes must not come to give a card.
  std::erase_if(current.device_nodes, [&](const cdi::DeviceNode& node) {
    return std::ranges::none_of(written.device_nodes, [&](const cdi::DeviceNode& old) {
      return is_drm_node(old) && is_render_node(old) == is_render_node(node);
    });
  });
  return current;
}

void follow_drm_nodes(SpecPart& part, const Strings& bus_ids, const driver::Options& options) {
  cdi::Edits& edits = part.edits;
  const auto sample = std::ranges::find_if(edits.device_nodes, is_drm_node);
  const auto is_in_sysfs = [](const std::string& bus_id) {
    return exists(driver::pci_folder(bus_id));
  };
  if (sample == edits.device_nodes.end() || bus_ids.empty() ||
      !std::ranges::all_of(bus_ids, is_in_sysfs))
    return;

  const cdi::Edits current = current_drm_edits(edits, *sample, bus_ids, options);
  Strings outdated;
  for (const cdi::DeviceNode& node : edits.device_nodes)
    if (is_drm_node(node) &&
        std::ranges::count(current.device_nodes, node.path, &cdi::DeviceNode::path) == 0)
      outdated.push_back(node.path);
  Strings current_links;
  for (const cdi::Hook& hook : current.hooks) append(current_links, drm_links_of(hook));
  const auto has_outdated_link = [&](const cdi::Hook& hook) {
    return std::ranges::any_of(drm_links_of(hook), [&](const std::string& link) {
      return !contains(current_links, link);
    });
  };
  if (outdated.empty() && std::ranges::none_of(edits.hooks, has_outdated_link)) return;

  part.warnings.push_back(
      fmt::format("{} names DRM nodes that its GPUs no longer have, so those "
                  "that they have now are used; generate the spec again",
                  printable(part.file)));
  append(part.outdated_nodes, outdated);
  std::erase_if(edits.device_nodes, is_drm_node);
  std::erase_if(edits.hooks, [](const cdi::Hook& hook) { return !drm_links_of(hook).empty(); });
  edits.append(current);
}

// Returns the addresses of the device's GPUs.
Strings follow_gpu_nodes(SpecPart& part, const cdi::Definition& definition, const HostNow& host) {
  const std::string& name = definition.device->name;
  const bool has_mig = std::ranges::any_of(part.edits.device_nodes, is_capability_node);
  Strings bus_ids;
  for (cdi::DeviceNode& node : std::exchange(part.edits.device_nodes, {})) {
    const auto minor = written_minor_of(node);
    const RecordedGpu recorded = minor ? recorded_gpu(definition, *minor) : RecordedGpu{};
    if ((recorded.index || !recorded.uuid.empty()) &&
        may_be_silent(recorded, *minor, host.kernel)) {
      const std::string fault =
          fmt::format("the GPU that had {} cannot be used: {}", node.path, driver::silent_fault);
      if (name != "all" || host.kernel.answering().empty())
        throw Error{fmt::format("device error: {}: {}", printable(name), fault),
                    Remedy{"look for Xid errors in dmesg, and reset the GPU or use another"}};
      part.warnings.push_back(fault + "; `all` leaves it out");
      continue;
    }
    if (const auto gpu = minor ? find_now(recorded, *minor, host) : std::nullopt) {
      bus_ids.push_back(gpu->bus_id);
      // The numbers of a MIG instance's capabilities follow from its GPU's minor.
      if (gpu->minor != *minor && has_mig)
        throw Error{fmt::format(
            "device error: {} has MIG devices, and one of its GPUs no longer has the node {}",
            printable(name), node.path)};
      if (gpu->minor != *minor) move_node(node, *gpu, part);
    }
    part.edits.device_nodes.push_back(std::move(node));
  }
  return bus_ids;
}

// Of the drivers that have /dev/nvidiaN, only Tegra's gives libcuda this name.
bool is_for_board(const cdi::Spec& spec) {
  return std::ranges::any_of(spec.edits.mounts, [](const cdi::Mount& mount) {
    return mount.container_path.ends_with("/libcuda.so.1.1");
  });
}

// A board's devices also have nodes that are no GPU's own, so a GPU that has moved is not followed.
void check_board_gpus(const cdi::Spec& spec, const HostNow& host) {
  const auto gives = [](const cdi::Device& device, const std::string& path) {
    return std::ranges::count(device.edits.device_nodes, path, &cdi::DeviceNode::path) > 0;
  };
  for (const cdi::Device& device : spec.devices) {
    const driver::ProcGpu* gpu = host.kernel.with_uuid(device.name);
    if (!gpu) continue;
    Strings paths{fmt::format("/dev/nvidia{}", gpu->minor)};
    for (const std::string& name : list_folder(driver::pci_folder(gpu->bus_id) + "/drm"))
      if (const std::string path = "/dev/dri/" + name; std::ranges::any_of(
              spec.devices, [&](const cdi::Device& other) { return gives(other, path); }))
        paths.push_back(path);
    for (const std::string& path : paths)
      if (!gives(device, path))
        throw Error{fmt::format("device error: {} now has the node {}", gpu->uuid, path)};
  }
}

}  // namespace

const cdi::Edits& edits_of(const cdi::Definition& definition) {
  return definition.device ? definition.device->edits : definition.file->spec.edits;
}

Strings drm_links_of(const oci::Hook& hook) {
  Strings links;
  if (is_nvidia_cdi_hook(hook))
    for (const std::string& argument : hook.args)
      if (cut(argument, "::/dev/dri/by-path/pci-")) links.push_back(argument);
  return links;
}

SpecPart follow_gpus(const cdi::Definition& definition, const HostNow& host) {
  SpecPart part{edits_of(definition), definition.file->path,
                is_nvidia_kind(definition.file->spec.kind)};
  // Without a list from the kernel, as on Tegra or before the module is loaded, nothing is known.
  if (!part.is_nvidia || !definition.device || written_minors_in(part.edits).empty() ||
      host.kernel.count() == 0)
    return part;

  const cdi::Spec& spec = definition.file->spec;
  with_context("CDI spec " + printable(part.file), {"generate the spec again"}, [&] {
    if (is_for_board(spec)) return check_board_gpus(spec, host);
    if (const auto id = mig_id_in(definition.device->name); id && is_generated(spec))
      return follow_mig_device(part, *id, host);
    const Strings bus_ids = follow_gpu_nodes(part, definition, host);
    // In a file that was written by hand, a DRM node may be another card's on purpose.
    if (!is_generated(spec)) return;
    follow_drm_nodes(part, bus_ids, host.options);
    if (spec.kind == gpu_kind) check_mig_instances_exist(part, host);
  });
  return part;
}

}  // namespace nvshim::survey
