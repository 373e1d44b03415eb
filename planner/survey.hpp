// What the second step finds: the host's facts for one ask. survey/ gathers them, and a test can
// write them by hand. Whatever fails is kept as a value, so a request that is denied fails nothing.
#pragma once

#include <memory>
#include <set>

#include "cdi-lib/registry.hpp"
#include "driver/exclusion.hpp"
#include "planner/ask.hpp"
#include "planner/nvidia.hpp"

namespace nvshim::planner {

// A device's edits from a spec file, or the file's top-level edits, as they fit the host now.
struct SpecPart {
  cdi::Edits edits;
  std::string file;  // It is the file's path.
  bool is_nvidia = false;
  Strings outdated_nodes;       // The file names these, and they are now another GPU's.
  driver::Nodes missing_nodes;  // The driver has these devices, but the host has no nodes for them.
  // An earlier injection from the stale file may have left these in a reused bundle.
  Strings stale_mount_sources;
  std::vector<oci::DeviceRule> stale_device_rules;
  Strings warnings;
};

// A GPU or a MIG instance that the loaded driver has.
struct LiveDevice {
  driver::Device device;
  driver::Nodes nodes;
  cdi::Edits drm;
  Strings proc_paths;                           // These are its entries below /proc/driver/nvidia.
  std::vector<oci::DeviceRule> instance_rules;  // They are read only for a manager of MIG.
};

// The paths of the nodes that single a device out: a GPU's, MIG capabilities and IMEX channels.
// One GPU goes by many names, so devices are compared by these.
using NodePaths = std::set<std::string>;

// What one request stands for.
struct Resolution {
  enum class Answer { none, spec_files, discovery };

  Request request;
  Answer answer = Answer::none;
  std::optional<Error> fault;
  std::optional<NodePaths> node_paths;
  std::vector<std::shared_ptr<const SpecPart>> spec_parts;  // Requests share a file's top level.
  // For spec files, these three are filled only if a hook or a requirement needs them.
  std::vector<LiveDevice> devices;
  driver::PlatformGpus platform_gpus;
  driver::Nodes imex_nodes;
  Notes notes;
};

struct LiveDriver {
  driver::Installation installation;
  Result<std::string> cuda_version;  // It is read only for a container with requirements.
  driver::Nodes control_nodes;
  Result<driver::Nodes> imex_nodes;
  Result<driver::Nodes> mig_management_nodes;
  std::string caps_folder;  // This is the host's /dev/nvidia-caps.
  std::string proc_root;    // The driver's /proc is under this folder. Empty means /.
  Strings proc_files;       // These are the files there that every container may see.
  // NVML was left alone because it would create this node, so brands and versions are not known.
  std::optional<std::string> node_nvml_would_create;
};

struct Allocation {
  Strings ids;
  // It holds the allocated devices as each kind that the container asks for names them.
  std::map<std::string, std::vector<Resolution>> by_kind;
};

// Our own programs, as the runtime is to name them in hooks.
struct Programs {
  driver::EditSettings edit_settings;
  bool cdi_hook_is_ours = false;
  Result<std::string> prestart_hook;
  std::string config_path;
  Strings hook_environment;
  bool runs_as_root = true;
  bool is_rootless = false;  // We may be root, but only in a user namespace.
  std::string own_folder;
};

struct Gvisor {
  static constexpr unsigned first_release_with_hooks = 20260520;
  // It tells nvidia-container-cli the granted capabilities, for which runsc has fixed flags.
  static constexpr const char* capabilities_variable = "NVSHIM_RUNSC_CAPABILITIES";

  std::optional<unsigned> release;  // It is a date.
  oci::StringMap cli_environment;   // runsc passes these on to nvidia-container-cli.
};

struct SpecFiles {
  cdi::Registry registry;
  Strings misnamed;  // These end in .yml or in capitals, so no CDI reader takes them.
  Strings folders;
};

// How a config.json that has its GPUs already differs from the host as it is now.
struct BundleDrift {
  bool is_our_edit = false;  // An earlier start wrote the GPUs into it, and no engine.
  std::optional<Error> fault;
  Strings warnings;
  cdi::Edits corrections;
  Strings stale_mount_sources;
  std::vector<oci::DeviceRule> stale_device_rules;
};

// A mount that cannot be made, because of one of the container's volumes.
struct BlockedMount {
  Error reason;
  bool is_on_volume_already = false;  // The volume shows that very file, so nothing is lost.
  bool is_required = false;
  const SpecPart* part = nullptr;  // It is null for a mount from discovery.
};

struct Survey {
  Mode mode = Mode::automatic;
  std::string mode_reason;
  bool is_waiting_for_driver = false;  // forward-without-driver is on, and no driver is loaded.

  std::vector<Resolution> resolutions;
  std::optional<Result<Allocation>> allocation;  // It is set unless the container is exempt.
  Result<driver::ExcludedGpus> excluded;
  SpecFiles spec_files;

  // Discovery fills one of the first two. The fault says why the driver or NVML cannot be read.
  std::optional<LiveDriver> driver;
  std::optional<driver::PlatformDriver> platform;
  std::optional<Error> driver_fault;
  Result<driver::NvmlReport> platform_nvml;  // It is read only for a container with requirements.
  std::map<std::string_view, cdi::Edits> companions;  // Its keys are their variables.
  Programs programs;
  std::optional<Gvisor> gvisor;  // It is set if the low-level runtime is runsc.

  NodePaths superseded_node_paths;  // It is what the superseded requests are known to name.
  BundleDrift drift;
  std::optional<Error> socket_fault;  // A daemon that the config requires is not running.
  // These are the host's own nodes that not everybody may open, by their paths in the container.
  // They are looked for only if the container's user may be affected.
  std::map<std::string, cdi::DeviceNode> restricted_nodes;
  std::map<unsigned, std::string> gpu_uuids;           // The kernel gives these, by minor.
  std::map<std::string, BlockedMount> blocked_mounts;  // The keys are paths in the container.

  // Returns the UUID of the GPU that has this node, if that is known.
  std::string uuid_or_path(const std::string& node_path) const {
    if (platform)
      for (const driver::PlatformGpu& one : platform->gpus)
        if (one.node == node_path) return one.id;
    const auto minor = gpu_minor_of(node_path);
    return minor && gpu_uuids.contains(*minor) ? gpu_uuids.at(*minor) : node_path;
  }
};

}  // namespace nvshim::planner
