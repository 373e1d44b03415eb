// Granting devices by live discovery: the jit-cdi and csv modes.
#include "driver/companions.hpp"
#include "driver/tegra/tegra.hpp"
#include "planner/nvidia.hpp"
#include "planner/planning.hpp"
#include "planner/requirements.hpp"
#include "planner/wishes.hpp"

namespace nvshim::planner {
namespace {

Strings device_ids(const Requests& requests) {
  Strings ids;
  for (const Request& request : requests) {
    const cdi::QualifiedName name = request.qualified(std::string{live_kind});
    if (name.kind != live_kind)
      throw Error{fmt::format("device error: {}: unknown device: legacy mode takes no CDI names",
                              printable(request.id)),
                  Remedy{"ask for an index or a UUID, or use mode auto or cdi"}};
    ids.push_back(name.device);
  }
  return ids;
}

void grant_mig_management(Planning& planning, const driver::NodeTable& table,
                          const driver::Selection& selection) {
  if (!selection.mig_config && !selection.mig_monitor) return;
  // The whole folder, so that the nodes of instances that are made later show up too.
  const std::string folder{driver::caps_folder};
  Plan& plan = planning.plan;
  plan.edits.mounts.push_back({planning.host().options().node_on_host(folder),
                               folder,
                               "",
                               {"nosuid", "noexec", "rbind", "rprivate"}});
  for (const cdi::DeviceNode& node : plan.edits.device_nodes)
    if (node.path.starts_with(folder + "/"))
      plan.device_rules.push_back({true, "c", node.major, node.minor, "rw"});
  std::erase_if(plan.edits.device_nodes,
                [&](const cdi::DeviceNode& node) { return node.path.starts_with(folder + "/"); });
  append(plan.device_rules, table.mig_management_rules(selection));
}

}  // namespace

driver::Selection select_live(Planning& planning, const Requests& requests,
                              bool strict_capabilities) {
  const Container& container = planning.container;
  Notes& notes = planning.plan.notes;
  const Strings ids = device_ids(requests);
  driver::Selection selection{
      .capabilities = capabilities_of(container, planning.config, strict_capabilities),
      .imex_channels = imex_channels_of(container, planning.config, notes),
      .mig_config = manages_mig(container, "CONFIG"),
      .mig_monitor = manages_mig(container, "MONITOR")};
  check_mig_management(selection, ids);
  if (!planning.allows_imex && !std::exchange(selection.imex_channels, {}).empty())
    notes.warning(
        "ignoring the request for IMEX channels: require-kubelet-allocation is on, and the kubelet "
        "allocates none");

  Strings warnings;
  selection.devices = driver::select_devices(planning.host(), ids, warnings);
  for (const std::string& warning : warnings) notes.warning("{}", warning);
  for (const auto& [gpu, mig] : selection.devices)
    notes.info("GPU {}{} is /dev/nvidia{}, {}", gpu.index,
               mig ? fmt::format(" (MIG instance {}/{})", mig->gi, mig->ci) : "", gpu.minor,
               gpu.uuid);
  return selection;
}

cdi::Edits preview_live(Planning& planning, const Requests& requests) {
  cdi::Edits edits;
  try {
    // Only from the cache: an ignored request is not worth opening a GPU.
    driver::Host host{planning.options};
    Strings ids = device_ids(requests);
    if (!host.remembers_nvml()) return edits;
    std::erase_if(ids, driver::is_mig_id);
    Strings warnings;
    for (const driver::Device& device : driver::select_devices(host, ids, warnings))
      edits.device_nodes.push_back({.path = fmt::format("/dev/nvidia{}", device.gpu.minor)});
  } catch (const Error&) {
    return {};  // Then what they name is not known.
  }
  return edits;
}

void review_requirements(Planning& planning, const driver::Selection& selection) {
  try {
    check_requirements(requirements_of(planning.container, planning.config),
                       facts_of(planning.host(), selection));
  } catch (const Error& error) {
    if (planning.config.enforce_requirements) throw;
    planning.plan.notes.warning("{}; starting anyway, because nvshim.enforce-requirements is false",
                                error.cause());
  }
}

void grant_live(Planning& planning, const Requests& requests) {
  driver::Selection selection = select_live(planning, requests, false);
  review_requirements(planning, selection);

  const driver::Host& host = planning.host();
  const driver::EditSettings settings = planning.settings();
  const driver::NodeTable table{host.options()};
  const driver::Parts parts{.libraries32 = (selection.capabilities & capability::compat32) != 0,
                            .forward_compatibility = selection.allows_forward_compatibility()};
  // Capabilities do not narrow the CDI modes: a container gets whatever the host has.
  selection.capabilities |= capability::display | (table.has_uvm() ? capability::compute : 0);

  Plan& plan = planning.plan;
  plan.host_nodes = table.nodes_for(selection);
  for (const driver::Node& node : plan.host_nodes)
    driver::add_node(plan.edits, settings, node.device);
  grant_mig_management(planning, table, selection);
  for (const auto& [gpu, mig] : selection.devices)
    if (!mig) plan.edits.append(driver::drm_edits(host, settings, gpu));
  plan.edits.append(driver::driver_edits(host, settings, parts));
  driver::add_isolation_hooks(plan.edits, settings);
}

void grant_from_csv(Planning& planning, const Requests& requests) {
  const Config& config = planning.config;
  const bool every_file = planning.container.variable("NVIDIA_REQUIRE_JETPACK") == "csv-mounts=all";
  const driver::Tegra tegra =
      driver::discover_tegra({.files = driver::csv_files(config.csv_mount_spec_path, every_file),
                              .compat_folder = config.csv_compat_container_root},
                             planning.options, planning.settings());

  for (const std::string& id : device_ids(requests))
    if (id != "none") planning.plan.edits.append(tegra.nodes_of(id));
  planning.plan.edits.append(tegra.driver);
  if (tegra.nvml)
    check_requirements(requirements_of(planning.container, config),
                       {.cuda_version = [&] { return tegra.nvml->cuda_version; }});
}

void grant_companions(Planning& planning) {
  for (const driver::Companion& companion : driver::companions) {
    if (planning.container.variable(companion.variable) != "enabled") continue;
    if (!planning.allows_companions) {
      planning.plan.notes.warning(
          "ignoring {}: require-kubelet-allocation is on, and the container was allocated no GPU",
          companion.variable);
      continue;
    }
    const cdi::Edits edits =
        driver::companion_edits(companion, planning.options, planning.settings());
    if (edits.empty())
      planning.plan.notes.warning("{} is enabled, but the host has no {}", companion.variable,
                                  companion.nodes);
    planning.plan.edits.append(edits);
  }
}

}  // namespace nvshim::planner
