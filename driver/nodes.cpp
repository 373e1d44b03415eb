#include "driver/nodes.hpp"

#include "cdi-lib/apply.hpp"
#include "common/files.hpp"

namespace nvshim::driver {
namespace {

unsigned number_in(const Fields& fields, std::string_view name, unsigned otherwise) {
  const auto found = fields.find(name);
  return found == fields.end() ? otherwise
                               : parse_integer<unsigned>(found->second).value_or(otherwise);
}

std::string management_file(std::string_view name) {
  return fmt::format("{}/capabilities/mig/{}", proc_folder, name);
}

}  // namespace

void restrict_creation(Nodes& nodes, MayCreate allowed) {
  for (Node& node : nodes)
    if (!allowed.any || (!allowed.imex_channels && node.device.path.starts_with(imex_folder)))
      node.creatable = false;
}

NodeTable::NodeTable(const Options& options)
    : options_{options},
      procfs_{options},
      majors_{procfs_.majors()},
      params_{parse_fields(procfs_.read(join_path(proc_folder, "params")))} {
  // Its name in /proc/devices has changed between releases.
  majors_["nvidia"] = fixed_major;
}

std::optional<Node> NodeTable::describe(const std::string& path, std::string_view driver,
                                        unsigned minor) const {
  const std::string host_path = options_.node_on_host(path);
  const auto existing = cdi::inspect_host_node(host_path);
  const auto major = majors_.find(driver);
  if (major == majors_.end() && !existing) return std::nullopt;

  Node node{{.path = path,
             .host_path = host_path == path ? "" : host_path,
             .type = "c",
             .major = major != majors_.end() ? major->second : existing->major,
             .minor = minor,
             .file_mode = number_in(params_, "DeviceFileMode", 0666),
             .permissions = "rwm",
             .uid = number_in(params_, "DeviceFileUID", 0),
             .gid = number_in(params_, "DeviceFileGID", 0)},
            number_in(params_, "ModifyDeviceFiles", 1) == 1};
  if (driver == "nvidia-uvm" || driver == "nvidia-caps") {
    // The module's parameters govern only its own nodes, as in nvidia-modprobe.
    node.creatable = true;
    node.device.file_mode = 0666;
    node.device.uid = node.device.gid = 0;
  }
  if (existing) {
    node.device.file_mode = existing->file_mode;
    node.device.uid = existing->uid;
    node.device.gid = existing->gid;
  }
  return node;
}

Node NodeTable::require(const std::string& path, std::string_view driver, unsigned minor) const {
  if (auto node = describe(path, driver, minor)) return std::move(*node);
  throw Error{
      fmt::format("device error: {} does not exist, and /proc/devices has no {}", path, driver),
      Remedy{"check that this driver and GPU support it"}};
}

Nodes NodeTable::control_nodes() const {
  Nodes nodes{require("/dev/nvidiactl", "nvidia", 255)};
  for (const auto& node : {describe("/dev/nvidia-uvm", "nvidia-uvm", 0),
                           describe("/dev/nvidia-uvm-tools", "nvidia-uvm", 1)})
    if (node) nodes.push_back(*node);
  if (has_modeset() || exists(options_.node_on_host("/dev/nvidia-modeset")))
    nodes.push_back(modeset());
  return nodes;
}

Nodes NodeTable::every_control_node() const {
  Nodes nodes = control_nodes();
  append_new(nodes, modeset());
  return nodes;
}

// Before driver 550, /proc/devices has one line, nvidia-frontend, for every node of major 195.
bool NodeTable::has_modeset() const {
  return majors_.contains("nvidia-modeset") || exists("/sys/module/nvidia_modeset");
}

Node NodeTable::modeset() const { return require("/dev/nvidia-modeset", "nvidia", modeset_minor); }

Node NodeTable::gpu(unsigned minor) const {
  return require(fmt::format("/dev/nvidia{}", minor), "nvidia", minor);
}

Node NodeTable::capability(const std::string& proc_path) const {
  const Fields fields = parse_fields(procfs_.read(proc_path));
  const unsigned minor = number_in(fields, "DeviceFileMinor", 0);
  if (minor == 0)
    throw Error{fmt::format("device error: {} is missing", proc_path),
                Remedy{"check the MIG layout with `nvidia-smi -L`"}};
  Node node = require(fmt::format("{}/nvidia-cap{}", caps_folder, minor), "nvidia-caps", minor);
  node.creatable = number_in(fields, "DeviceFileModify", 1) == 1;
  if (!exists(node.device.path_on_host()))
    node.device.file_mode = number_in(fields, "DeviceFileMode", 0400);
  return node;
}

Node NodeTable::imex_channel(unsigned number) const {
  if (const unsigned count = number_in(params_, "ImexChannelCount", 1U << 20); number >= count)
    throw Error{
        fmt::format("device error: IMEX channel {}: unknown device: the driver has {} channels",
                    number, count),
        Remedy{"ask for a lower number"}};
  return require(fmt::format("{}/channel{}", imex_folder, number), "nvidia-caps-imex-channels",
                 number);
}

Nodes NodeTable::device_nodes(const Device& device) const {
  Nodes nodes{gpu(device.gpu.minor)};
  if (device.mig)
    for (const std::string& file : access_files(device.gpu.minor, *device.mig))
      nodes.push_back(capability(file));
  return nodes;
}

Node NodeTable::mig_management(std::string_view right) const {
  return capability(management_file(right));
}

Nodes NodeTable::control_and_gpu_nodes(KernelGpus& kernel) const {
  Nodes nodes = control_nodes();
  for (const ProcGpu& present : kernel.answering()) nodes.push_back(gpu(present.minor));
  return nodes;
}

Nodes NodeTable::device_and_control_nodes(KernelGpus& kernel) const {
  Nodes nodes = control_and_gpu_nodes(kernel);
  for (const ProcGpu& present : kernel.answering())
    for (const MigInstance instance : procfs_.mig_instances(present.minor))
      for (const std::string& file : access_files(present.minor, instance))
        append_new(nodes, capability(file));
  return nodes;
}

std::optional<Node> NodeTable::node_at(const std::string& path, KernelGpus& kernel) const {
  const std::string channel_prefix = join_path(imex_folder, "channel");
  if (path.starts_with(channel_prefix) && majors_.contains("nvidia-caps-imex-channels"))
    if (const auto number = parse_integer<unsigned>(path.substr(channel_prefix.size()))) {
      Node channel = imex_channel(*number);
      // Whoever has a channel's node may use it, so only one that was made before is made again.
      return exists(channel.device.path_on_host()) ? std::optional{channel} : std::nullopt;
    }
  Nodes nodes = device_and_control_nodes(kernel);
  for (const char* right : {"config", "monitor"})
    if (exists(procfs_.on_host(management_file(right)))) nodes.push_back(mig_management(right));
  for (const Node& node : nodes)
    if (node.device.path == path) return node;
  return std::nullopt;
}

std::optional<std::string> NodeTable::missing_node_of_nvml(KernelGpus& kernel) const {
  for (const Node& node : control_and_gpu_nodes(kernel))
    if (node.device.major == fixed_major && !node.is_optional() && !is_in_place(node))
      return node.device.path_on_host();
  return std::nullopt;
}

std::vector<oci::DeviceRule> NodeTable::rules_for_all_instances(const Gpu& gpu) const {
  const std::int64_t major = mig_management("monitor").device.major;
  const std::string prefix = fmt::format("gpu{}/", gpu.minor);
  std::vector<oci::DeviceRule> rules;
  for (const auto& [name, minor] : procfs_.mig_minors())
    if (gpu.mig_capable && name.starts_with(prefix))
      rules.push_back({true, "c", major, minor, "rw"});
  return rules;
}

bool is_in_place(const Node& node) {
  const auto found = cdi::inspect_host_node(node.device.path_on_host());
  return found && found->type == "c" && found->major == node.device.major &&
         found->minor == node.device.minor;
}

ShellLine mknod_command(const cdi::DeviceNode& node) {
  const std::string& path = node.path_on_host();
  ShellLine command;
  if (!is_folder(parent_path(path))) command = ShellLine{{"mkdir", "-p", parent_path(path)}};
  if (exists(path)) command = ShellLine{{"rm", path}};
  command = command.then(
      ShellLine{{"mknod", "-m", fmt::format("{:o}", node.file_mode.value_or(0666) & 0777U), path,
                 "c", std::to_string(node.major), std::to_string(node.minor)}});
  const std::string owner = fmt::format("{}:{}", node.uid.value_or(0), node.gid.value_or(0));
  return owner == "0:0" ? command : command.then(ShellLine{{"chown", owner, path}});
}

std::string_view module_of_dynamic_node(std::string_view path) {
  // A node's path starts with /dev/ and its module's name. The longer of two names comes first.
  for (const std::string_view name : {"nvidia-uvm", "nvidia-caps-imex-channels", "nvidia-caps",
                                      "nvidia-nvswitch", "nvidia-fs", "gdrdrv"})
    if (path.starts_with("/dev/") && path.substr(5).starts_with(name)) return name;
  return "";
}

}  // namespace nvshim::driver
