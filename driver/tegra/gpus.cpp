// Sharing a board's dev lines out among its GPUs.
#include "driver/companions.hpp"
#include "driver/nvml/agreement.hpp"
#include "driver/nvml/selection.hpp"
#include "driver/tegra/tegra.hpp"

namespace nvshim::driver {
namespace {

// Beside a discrete GPU, the board's display has this minor, which no CSV file lists.
constexpr const char* display_node = "/dev/nvidia2";
constexpr const char* thor_bus_id = "0000:01:00.0";

std::string numbered_node(unsigned minor) { return fmt::format("/dev/nvidia{}", minor); }

bool is_numbered_node(std::string_view path) {
  return path.starts_with("/dev/nvidia") && parse_integer<unsigned>(path.substr(11));
}

bool is_nvgpu_node(std::string_view path) {
  return path.starts_with("/dev/nvgpu/") ||
         (path.starts_with("/dev/nvhost-") && path.ends_with("-gpu"));
}

// The address counts only if no name does, since a card in a slot can have it too.
bool is_integrated(const Gpu& gpu, const std::vector<Gpu>& all) {
  return std::ranges::any_of(all, is_integrated_name, &Gpu::model)
             ? is_integrated_name(gpu.model)
             : short_bus_id(gpu) == thor_bus_id;
}

// Returns the nodes of every GPU but `own`. The kernel knows those of a GPU that NVML calls sick.
Strings nodes_of_others(const Gpu& own, const std::vector<Gpu>& all, KernelGpus& kernel) {
  std::vector<ProcGpu> others = kernel.answering();
  for (const Gpu& gpu : all)
    if (gpu.fault.empty()) others.push_back({short_bus_id(gpu), gpu.minor});
  Strings paths;
  for (const ProcGpu& other : others) {
    if (other.bus_id == short_bus_id(own)) continue;
    if (other.minor != own.minor) paths.push_back(numbered_node(other.minor));
    for (const std::string& name : list_folder(pci_folder(other.bus_id) + "/drm"))
      paths.push_back("/dev/dri/" + name);
  }
  return paths;
}

// Returns the paths of a GPU's nodes, from those that the dev lines have `listed`.
Strings share_of(const PlatformGpu& one, Strings listed, const Strings& of_others) {
  if (!one.is_integrated)
    std::erase_if(listed, [](const std::string& path) {
      return is_numbered_node(path) || is_nvgpu_node(path);
    });
  const Strings more = one.is_integrated
                           ? Strings{one.node, display_node}
                           : Strings{one.node, "/dev/nvidiactl", "/dev/nvidia-modeset",
                                     "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools"};
  for (const std::string& path : more) append_new(listed, path);
  std::erase_if(listed, [&](const std::string& path) { return contains(of_others, path); });
  return listed;
}

void add_board_nodes(cdi::Edits& edits, const Strings& paths, const Options& options,
                     const EditSettings& settings) {
  for (const std::string& path : paths)
    if (std::ranges::count(edits.device_nodes, path, &cdi::DeviceNode::path) == 0)
      add_existing_node(edits, settings, options, path);
}

}  // namespace

bool is_integrated_name(std::string_view model) {
  return cut(model, "nvgpu") || cut(model, "Thor") || cut(model, "Orin");
}

PlatformGpus find_tegra_gpus(const std::vector<CsvEntry>& entries, const std::vector<Gpu>& reported,
                             const Options& options, const EditSettings& settings,
                             KernelGpus& kernel) {
  Strings listed;
  for (const auto& [type, pattern] : entries)
    if (type == "dev") append(listed, matching_nodes(options, pattern));

  if (reported.size() < 2 || contains(settings.feature_flags, "disable-multiple-csv-devices")) {
    PlatformGpu only{.gpu = reported.empty() ? Gpu{} : reported[0], .is_integrated = true};
    only.id = only.gpu.uuid.empty() ? "tegra" : only.gpu.uuid;
    add_board_nodes(only.edits, listed, options, settings);
    // No node depends on NVML's answer, so an error of NVML's does not count.
    only.gpu.fault =
        only.edits.empty() ? "the host has none of the device nodes that the CSV files list" : "";
    return {only};
  }

  PlatformGpus gpus;
  for (const Gpu& gpu : reported) {
    PlatformGpu& one = gpus.emplace_back(
        PlatformGpu{.id = gpu.uuid, .gpu = gpu, .is_integrated = is_integrated(gpu, reported)});
    if (!gpu.fault.empty()) continue;
    one.node =
        one.is_integrated && gpu.bus_id.empty() ? "/dev/nvhost-gpu" : numbered_node(gpu.minor);
    if (!one.is_integrated) {
      one.edits = drm_edits(short_bus_id(gpu), options, settings);
      if (!exists(options.node_on_host(one.node))) one.gpu.fault = one.node + " does not exist";
    }
    add_board_nodes(one.edits, share_of(one, listed, nodes_of_others(gpu, reported, kernel)),
                    options, settings);
  }
  return gpus;
}

bool board_agrees_with_kernel(const NvmlReport& report, KernelGpus& kernel) {
  const auto is_accounted_for = [&](const Gpu& gpu) {
    if (!gpu.fault.empty()) return gpu.fault != denied_fault;
    const ProcGpu* listed = kernel.with_minor(gpu.minor);
    return is_integrated(gpu, report.gpus) || (listed && is_same_gpu(gpu, *listed));
  };
  return report.gpus.size() >= kernel.count() && std::ranges::all_of(report.gpus, is_accounted_for);
}

}  // namespace nvshim::driver
