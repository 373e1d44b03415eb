// The driver's device nodes: where they belong and what they should be, whether or not they exist.
#pragma once

#include "cdi-lib/spec.hpp"
#include "common/shell.hpp"
#include "driver/kernel_gpus.hpp"
#include "driver/nvml/report.hpp"

namespace nvshim::driver {

// The other majors are handed out as the modules load.
inline constexpr unsigned fixed_major = 195;
inline constexpr unsigned modeset_minor = 254;
inline constexpr std::string_view caps_folder = "/dev/nvidia-caps";
inline constexpr std::string_view imex_folder = "/dev/nvidia-caps-imex-channels";

struct Node {
  cdi::DeviceNode device;  // It is complete, with its type, numbers, mode and owner.
  bool creatable = true;   // The driver's settings let us create it.

  // A container can start without these two.
  bool is_optional() const {
    return device.path == "/dev/nvidia-modeset" || device.path == "/dev/nvidia-uvm-tools";
  }
  bool operator==(const Node&) const = default;
};
using Nodes = std::vector<Node>;

struct MayCreate {
  bool any = true;
  bool imex_channels = true;
};
// The config may forbid creating a node that the driver's settings allow.
void restrict_creation(Nodes& nodes, MayCreate allowed);

// Reads the module's tables once, for all the nodes that are asked for.
class NodeTable {
 public:
  explicit NodeTable(const Options& options);

  // Returns the control nodes of the modules that are loaded.
  Nodes control_nodes() const;
  // Returns those, and that of nvidia-modeset even before it is loaded, since its numbers are
  // fixed.
  Nodes every_control_node() const;
  Nodes control_and_gpu_nodes(KernelGpus& kernel) const;
  // Returns those too, and the nodes of the MIG instances that exist.
  Nodes device_and_control_nodes(KernelGpus& kernel) const;
  bool has_uvm() const { return describe("/dev/nvidia-uvm", "nvidia-uvm", 0).has_value(); }
  bool has_modeset() const;
  Node gpu(unsigned minor) const;
  // A MIG instance needs its two capabilities besides its GPU's node.
  Nodes device_nodes(const Device& device) const;
  // `right` is "config" or "monitor".
  Node mig_management(std::string_view right) const;
  Node imex_channel(unsigned number) const;
  // Returns the control, GPU or MIG node at that path, if the driver has such a device now.
  std::optional<Node> node_at(const std::string& path, KernelGpus& kernel) const;
  // Returns the host path of a node that NVML would create if it were loaded now.
  std::optional<std::string> missing_node_of_nvml(KernelGpus& kernel) const;

  // Whoever configures or monitors MIG needs every instance that the GPU may come to have.
  std::vector<oci::DeviceRule> rules_for_all_instances(const Gpu& gpu) const;

 private:
  Node modeset() const;
  std::optional<Node> describe(const std::string& path, std::string_view driver,
                               unsigned minor) const;
  Node require(const std::string& path, std::string_view driver, unsigned minor) const;
  // Returns the node that a file below /proc/driver/nvidia/capabilities stands for.
  Node capability(const std::string& proc_path) const;

  Options options_;
  Procfs procfs_;
  Numbers majors_;
  Fields params_;
};

// Whether the host has the node, with the right numbers.
bool is_in_place(const Node& node);
// Returns the command that puts the node in place.
ShellLine mknod_command(const cdi::DeviceNode& node);
// For a node whose major is handed out as its module loads, returns that module's name in
// /proc/devices. For any other node it returns "".
std::string_view module_of_dynamic_node(std::string_view path);

}  // namespace nvshim::driver
