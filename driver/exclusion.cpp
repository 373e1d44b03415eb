#include "driver/exclusion.hpp"

#include "driver/companions.hpp"
#include "driver/nvml/selection.hpp"

namespace nvshim::driver {
namespace {

// The kernel's GPUs, by index. NVML has the last word if it shows them all to this process.
std::map<unsigned, ProcGpu> number_gpus(const Strings& ids, KernelGpus& kernel,
                                        const std::function<Host&()>& host) {
  std::map<unsigned, ProcGpu> gpus;
  for (const ProcGpu& gpu : kernel.answering())
    gpus[static_cast<unsigned>(kernel.position_of(gpu))] = gpu;
  const bool has_index = std::ranges::any_of(
      ids, [](const std::string& id) { return parse_integer<unsigned>(id).has_value(); });
  // The kernel learns a UUID only when the GPU is first opened.
  const bool lacks_uuid =
      std::ranges::any_of(kernel.answering(), &std::string::empty, &ProcGpu::uuid);
  if (gpus.empty() || (!has_index && !lacks_uuid)) return gpus;

  const Result<NvmlReport> report = result_of([&] { return host().nvml(); });
  if (lacks_uuid) report.or_throw();
  for (const Gpu& gpu : report.value.gpus) {
    if (!gpu.fault.empty()) continue;
    const ProcGpu known{short_bus_id(gpu), gpu.minor, gpu.uuid, gpu.model};
    if (report.value.gpus.size() == kernel.count())
      gpus[gpu.index] = known;
    else if (const ProcGpu* listed = kernel.with_minor(gpu.minor))
      gpus[static_cast<unsigned>(kernel.position_of(*listed))] = known;
  }
  return gpus;
}

Strings node_paths_of(const ProcGpu& gpu, const Options& options) {
  Strings paths{fmt::format("/dev/nvidia{}", gpu.minor)};
  for (const std::string& name : list_folder(pci_folder(gpu.bus_id) + "/drm"))
    paths.push_back("/dev/dri/" + name);
  for (const MigInstance instance : Procfs{options}.mig_instances(gpu.minor))
    for (const Node& node : NodeTable{options}.device_nodes({{.minor = gpu.minor}, instance}))
      append_new(paths, node.device.path);
  return paths;
}

// Returns the first id that names the GPU, or "".
std::string id_naming(const ExcludedGpu& candidate, const Strings& ids) {
  const auto id = std::ranges::find_if(ids, [&](const std::string& listed) {
    return candidate.is_named(listed) || candidate.is_named("GPU-" + listed);
  });
  return id == ids.end() ? "" : *id;
}

}  // namespace

// A spec that was written by hand may give the node another name in the container.
bool ExcludedGpu::owns(const cdi::DeviceNode& node) const {
  if (node.major == fixed_major && node.minor == gpu.minor) return true;
  return std::ranges::any_of(
      node_paths, [&](const std::string& path) { return node.path_on_host().ends_with(path); });
}

bool ExcludedGpu::is_named(std::string_view device) const {
  return parse_integer<unsigned>(device) == index ||
         (!device.empty() && equals_ignoring_case(device, gpu.uuid));
}

ExcludedGpus find_excluded_gpus(const Strings& ids, const Options& options, KernelGpus& kernel,
                                const std::function<Host&()>& host) {
  ExcludedGpus excluded;
  if (ids.empty()) return excluded;
  for (const auto& [index, gpu] : number_gpus(ids, kernel, host)) {
    ExcludedGpu candidate{.index = index, .gpu = gpu};
    candidate.id = id_naming(candidate, ids);
    if (candidate.id.empty()) continue;
    candidate.node_paths = node_paths_of(gpu, options);
    excluded.push_back(std::move(candidate));
  }
  return excluded;
}

ExcludedGpus find_excluded_gpus(const Strings& ids, const PlatformGpus& gpus) {
  ExcludedGpus excluded;
  for (const PlatformGpu& one : gpus) {
    const Gpu& gpu = one.gpu;
    ExcludedGpu candidate{
        .index = gpu.index,
        .gpu = {short_bus_id(gpu), gpu.fault.empty() ? gpu.minor : no_minor, gpu.uuid, gpu.model}};
    candidate.id = id_naming(candidate, ids);
    if (candidate.id.empty()) continue;
    // A node that another GPU has too is the board's.
    for (const cdi::DeviceNode& node : one.edits.device_nodes)
      if (std::ranges::none_of(gpus, [&](const PlatformGpu& other) {
            return &other != &one && contains(other.edits.device_nodes, node);
          }))
        candidate.node_paths.push_back(node.path);
    excluded.push_back(std::move(candidate));
  }
  return excluded;
}

void leave_out(const ExcludedGpus& excluded, cdi::Edits& edits) {
  for (const ExcludedGpu& one : excluded) {
    std::erase_if(edits.device_nodes, [&](const cdi::DeviceNode& node) { return one.owns(node); });
    const std::string place = "::/dev/dri/by-path/pci-" + one.gpu.bus_id;
    for (cdi::Hook& hook : edits.hooks)
      for (auto word = hook.args.begin(); word != hook.args.end();) {
        const bool is_its_link =
            *word == "--link" && word + 1 != hook.args.end() && cut(word[1], place);
        word = is_its_link ? hook.args.erase(word, word + 2) : word + 1;
      }
  }
}

}  // namespace nvshim::driver
