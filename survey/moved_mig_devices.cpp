#include "survey/moved_mig_devices.hpp"

#include "driver/nvml/selection.hpp"
#include "planner/nvidia.hpp"

namespace nvshim::survey {
namespace {

bool has_all_nodes(const cdi::Edits& edits, const driver::Nodes& nodes) {
  return std::ranges::all_of(nodes, [&](const driver::Node& node) {
    return std::ranges::count(edits.device_nodes, node.device.path, &cdi::DeviceNode::path) > 0;
  });
}

// Returns the present instances of the GPUs whose nodes the edits have.
std::vector<driver::Device> instances_behind(const cdi::Edits& edits, const HostNow& host) {
  std::vector<driver::Device> instances;
  for (const cdi::DeviceNode& node : edits.device_nodes)
    if (const auto minor = planner::gpu_minor_of(node.path))
      for (const driver::MigInstance instance : driver::Procfs{host.options}.mig_instances(*minor))
        instances.push_back({{.minor = *minor}, instance});
  return instances;
}

}  // namespace

std::optional<std::string> mig_id_in(const std::string& name) {
  const std::string id = name.starts_with("mig") && contains(name, ':') ? name.substr(3) : name;
  return driver::is_mig_id(id) ? std::optional{id} : std::nullopt;
}

bool is_capability_node(const cdi::DeviceNode& node) {
  return parent_path(node.path) == driver::caps_folder;
}

// An entry in procfs is dated when it is first looked up, which is never before it is made.
bool predates_file(const driver::Device& instance, const std::string& file, const HostNow& host) {
  const driver::ProcGpu* gpu = host.kernel.with_minor(instance.gpu.minor);
  if (!gpu) return false;
  const auto date_of = [](const std::string& path) {
    const timespec time = stat_of(path).st_mtim;
    return std::pair{time.tv_sec, time.tv_nsec};
  };
  Strings entries = driver::access_files(gpu->minor, instance.mig.value());
  entries.push_back(fmt::format("{}/gpus/{}/information", driver::proc_folder, gpu->bus_id));
  const driver::Procfs procfs{host.options};
  return std::ranges::all_of(entries, [&](const std::string& entry) {
    return date_of(procfs.on_host(entry)) < date_of(file);
  });
}

void follow_mig_device(planner::SpecPart& part, const std::string& id, const HostNow& host) {
  const driver::NodeTable table{host.options};
  for (const driver::Device& instance : instances_behind(part.edits, host))
    if (has_all_nodes(part.edits, table.device_nodes(instance)) &&
        predates_file(instance, part.file, host))
      return;
  const driver::Nodes nodes = table.device_nodes(host.ask_nvml(id));
  if (has_all_nodes(part.edits, nodes)) return;

  part.warnings.push_back(
      fmt::format("{} does not give the MIG device {} the nodes that it has now, so those are "
                  "used; generate the spec again",
                  printable(part.file), printable(id)));
  for (const cdi::DeviceNode& node : part.edits.device_nodes)
    part.outdated_nodes.push_back(node.path);
  part.missing_nodes = nodes;
  part.edits = {};
  for (const driver::Node& node : nodes) driver::add_node(part.edits, {}, node.device);
}

void check_mig_instances_exist(const planner::SpecPart& part, const HostNow& host) {
  if (std::ranges::none_of(part.edits.device_nodes, is_capability_node)) return;
  const driver::NodeTable table{host.options};
  std::set<std::string> present;
  for (const driver::Device& instance : instances_behind(part.edits, host))
    for (const driver::Node& node : table.device_nodes(instance)) present.insert(node.device.path);
  for (const cdi::DeviceNode& node : part.edits.device_nodes)
    if (is_capability_node(node) && !present.contains(node.path))
      throw Error{fmt::format("device error: the MIG device that had {} no longer exists",
                              printable(node.path))};
}

}  // namespace nvshim::survey
