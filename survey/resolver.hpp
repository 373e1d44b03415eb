// Finding what a request stands for on this host, in spec files or by discovery.
#pragma once

#include "survey/stale_specs.hpp"

namespace nvshim::survey {

// The driver is read when a request first needs it, and only once.
class Resolver {
 public:
  // `survey` has the mode and the spec files. It gains what is found of the driver.
  Resolver(const planner::Ask& ask, const config::Config& config, Occasion occasion,
           planner::Survey& survey, HostChanges& changes);

  planner::Resolution resolve(const planner::Request& request);
  // Looks a name up in the spec files, and failing that asks the driver for the same id.
  std::optional<planner::NodePaths> node_paths_of(const cdi::QualifiedName& name);
  // Returns what can be told of the requests without opening a GPU. It never fails.
  planner::NodePaths known_node_paths_of(const planner::Requests& requests);
  planner::BundleDrift check_bundle();
  driver::ExcludedGpus excluded_gpus();
  // Returns a device's edits as they fit the host now, or those of the file's top level.
  std::shared_ptr<const planner::SpecPart> reconcile(const cdi::Definition& definition);

  // The modes have their say too: csv takes any host for a board, and legacy takes none.
  driver::HostKind host_kind();
  const driver::Options& options() const { return options_; }
  // Records what the kernel and NVML have said. Call it after the last request.
  void finish();

 private:
  void discover(planner::Resolution& resolution);
  void discover_by_nvml(planner::Resolution& resolution);
  void discover_on_platform(planner::Resolution& resolution);
  void resolve_in_spec_files(planner::Resolution& resolution);
  void find_devices_behind(planner::Resolution& resolution,
                           const std::vector<cdi::DeviceNode>& nodes);
  bool is_new_mig_device(const cdi::QualifiedName& name);
  bool may_discover(const cdi::QualifiedName& name);
  planner::LiveDevice describe(const driver::Device& device);
  driver::Host& host();
  const driver::PlatformDriver& platform_driver();
  HostNow host_now();
  driver::NvmlUse nvml_use() const;
  // Returns the nodes of the GPUs that the definitions name, wherever those GPUs are now.
  std::vector<cdi::DeviceNode> current_nodes_in(const std::vector<cdi::Definition>& definitions);

  const planner::Ask& ask_;
  const config::Config& config_;
  Occasion occasion_;
  planner::Survey& survey_;
  HostChanges& changes_;
  driver::Options options_;
  driver::KernelGpus kernel_;
  driver::PlatformHost platform_;
  std::optional<driver::Host> host_;
  std::optional<driver::NodeTable> table_;
  std::map<const cdi::Edits*, std::shared_ptr<const planner::SpecPart>> spec_parts_;
};

}  // namespace nvshim::survey
