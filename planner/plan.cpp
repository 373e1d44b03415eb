#include "planner/plan.hpp"

#include "driver/nvml/selection.hpp"
#include "planner/gvisor.hpp"
#include "planner/merged_hooks.hpp"
#include "planner/node_groups.hpp"
#include "planner/nvidia.hpp"
#include "planner/platforms.hpp"
#include "planner/prestart_entry.hpp"

namespace nvshim::planner {
namespace {

using config::Config;
using config::CudaCompatMode;
using driver::Role;

bool allows_newer_libcuda(const Grant& grant) {
  return std::ranges::all_of(grant.devices, [](const LiveDevice& granted) {
    return granted.device.gpu.allows_forward_compatibility();
  });
}

oci::DeviceRule rule_for(const cdi::DeviceNode& node) {
  return {true, "c", node.major, node.minor, "rw"};
}

void add_instance_rules(Plan& plan, const Grant& grant) {
  for (const LiveDevice& granted : grant.devices)
    if (!granted.device.mig) append(plan.device_rules, granted.instance_rules);
}

void plan_spec_parts(Plan& plan, const Grant& grant) {
  for (const auto& part : grant.spec_parts) {
    plan.edits.append(part->edits);
    append(plan.host_nodes, part->missing_nodes);
    append(plan.stale_mount_sources, part->stale_mount_sources);
    append(plan.stale_device_rules, part->stale_device_rules);
  }
  // Under runc a hook without env inherits the container's, which the image controls.
  for (cdi::Hook& hook : plan.edits.hooks)
    if (hook.env.empty() && is_nvidia_cdi_hook(hook)) hook.env.emplace_back(driver::hook_variable);
}

cdi::Edits plan_nvml_edits(Plan& plan, const Grant& grant, const Survey& survey) {
  const LiveDriver& driver = survey.driver.value();
  const driver::EditSettings& settings = survey.programs.edit_settings;
  // Capabilities do not narrow the CDI modes: a container gets whatever the host has.
  const driver::Nodes nodes = nodes_of(grant, driver, capability::all);
  append(plan.host_nodes, nodes);
  cdi::Edits edits;
  for (const driver::Node& node : nodes) driver::add_node(edits, settings, node.device);

  if (!grant.mig_rights.empty()) {
    // The whole folder is mounted, so that the nodes of instances that are made later show up too.
    const std::string folder{driver::caps_folder};
    edits.mounts.push_back(
        {driver.caps_folder, folder, "", {"nosuid", "noexec", "rbind", "rprivate"}});
    for (cdi::DeviceNode& node : std::exchange(edits.device_nodes, {})) {
      if (parent_path(node.path) == folder)
        plan.device_rules.push_back(rule_for(node));
      else
        edits.device_nodes.push_back(std::move(node));
    }
    add_instance_rules(plan, grant);
  }
  for (const LiveDevice& granted : grant.devices) edits.append(granted.drm);
  edits.append(
      driver::driver_edits(driver.installation, settings,
                           {.libraries32 = (grant.capabilities & capability::compat32) != 0,
                            .forward_compatibility = allows_newer_libcuda(grant)}));
  driver::add_isolation_hooks(edits, settings);
  return edits;
}

// Another toolkit's program has no `steps`.
bool may_merge_hooks(const Survey& survey, const Config& config) {
  return survey.programs.cdi_hook_is_ours && runtime_allows_steps(config);
}

void plan_discovered_edits(Plan& plan, const Grant& grant, const Survey& survey,
                           const Config& config) {
  cdi::Edits edits =
      survey.platform ? plan_platform_edits(survey, grant) : plan_nvml_edits(plan, grant, survey);
  edits.append(grant.companion_edits);
  edits.env.emplace_back(driver::void_assignment);

  // Each hook costs a process, so they share one where that is safe.
  if (edits.hooks.size() > 1 && may_merge_hooks(survey, config))
    edits.hooks = {driver::as_steps(edits.hooks)};
  plan.edits.append(edits);
}

// Returns the library folders that are used.
std::vector<RootfsPath> plan_file_operations(Operations& operations, const Ask& ask,
                                             const driver::Files& files, Capabilities granted) {
  using Kind = BindMount::Kind;
  std::vector<RootfsPath> folders;
  for (const driver::File& file : files) {
    const bool is_needed = file.role == Role::firmware || (file.needed_for & granted) != 0;
    if (!is_needed || ask.omitted.covers(file) ||
        (file.role == Role::library32 && (granted & capability::compat32) == 0))
      continue;
    if (file.role != Role::library && file.role != Role::library32) {
      const Kind kind = file.role == Role::socket ? Kind::socket : Kind::file;
      operations.emplace_back(BindMount{file.host_path, {file.container_path}, kind});
      continue;
    }
    const Base base = file.role == Role::library ? Base::library_folder : Base::library32_folder;
    operations.emplace_back(BindMount{file.host_path, {base_name(file.container_path), base}});
    for (const auto& [name, target] : driver::links_of(file))
      operations.emplace_back(CreateLink{{name, base}, target});
    append_new(folders, {"", base});
  }
  return folders;
}

Operations plan_operations(const Ask& ask, const Grant& grant, const LiveDriver& driver,
                           const driver::Nodes& nodes, bool chooses_libcuda) {
  MaskDriverProcfs mask{driver.proc_root, driver.proc_files};
  std::vector<unsigned> minors;
  for (const LiveDevice& granted : grant.devices) {
    minors.push_back(granted.device.gpu.minor);
    for (const std::string& path : granted.proc_paths)
      if (grant.mig_rights.empty() || !path.ends_with("/access")) append_new(mask.binds, path);
  }
  if (!grant.mig_rights.empty())
    mask.binds.push_back(join_path(driver::proc_folder, "capabilities"));

  Operations operations{mask};
  const auto folders =
      plan_file_operations(operations, ask, driver.installation.files, grant.capabilities);
  if (!ask.omitted.nodes && !grant.mig_rights.empty())
    operations.emplace_back(BindMount{
        driver.caps_folder, {std::string{driver::caps_folder}}, BindMount::Kind::node_folder});
  for (const driver::Node& node : ask.omitted.nodes ? driver::Nodes{} : nodes)
    operations.emplace_back(
        BindMount{node.device.path_on_host(), {node.device.path}, BindMount::Kind::node});
  if ((grant.capabilities & capability::drawing) && !minors.empty())
    operations.emplace_back(WriteEglProfile{minors, true});
  operations.emplace_back(ChooseLibcuda{chooses_libcuda ? driver.installation.version : ""});
  operations.emplace_back(UpdateLibraryCache{folders});
  return operations;
}

void plan_for_hook(Plan& plan, const Ask& ask, const Survey& survey, const Grant& grant,
                   const Config& config) {
  const LiveDriver& driver = survey.driver.value();
  plan.host_nodes = nodes_of(grant, driver, grant.capabilities);
  if (!config.no_cgroups) {
    for (const driver::Node& node : plan.host_nodes)
      plan.device_rules.push_back(rule_for(node.device));
    add_instance_rules(plan, grant);
  }
  const CudaCompatMode compat =
      (grant.capabilities & capability::cuda) && allows_newer_libcuda(grant)
          ? config.cuda_compat_mode
          : CudaCompatMode::disabled;
  // `mount` acts as `ldconfig`, since nothing from an image is ever a mount source.
  plan.operations =
      plan_operations(ask, grant, driver, plan.host_nodes,
                      compat == CudaCompatMode::ldconfig || compat == CudaCompatMode::mount);
  if (ask.injector == Injector::hook) return;

  // The runtime adds the hook itself, and the parts that the hook does not place.
  const driver::EditSettings& settings = survey.programs.edit_settings;
  plan.edits.hooks.push_back(prestart_entry(survey.programs, grant, plan.device_rules));
  plan.edits.append(grant.companion_edits);
  if (compat == CudaCompatMode::hook && !config.disable_cuda_compat_lib_hook) {
    driver::add_hook(plan.edits, settings, "enable-cuda-compat",
                     {"--host-driver-version=" + driver.installation.version});
    driver::add_library_folders(plan.edits, settings, {});
  }
  if ((grant.capabilities & capability::drawing) == 0) return;
  for (const LiveDevice& granted : grant.devices) plan.edits.append(granted.drm);
  plan.edits.append(
      driver::edits_for_role(driver.installation.files, Role::graphics_support, settings));
}

void plan_platform_for_hook(Plan& plan, const Ask& ask, const Survey& survey, const Grant& grant,
                            const Config& config) {
  plan_platform_operations(plan, ask, survey, grant);
  if (!config.no_cgroups)
    for (const driver::Node& node : plan.host_nodes)
      plan.device_rules.push_back(rule_for(node.device));
  if (ask.injector == Injector::hook) return;
  plan.edits.hooks.push_back(prestart_entry(survey.programs, grant, plan.device_rules));
  plan.edits.append(grant.companion_edits);
}

// The grant has refused the container if it cannot do without one of these.
void drop_blocked_mounts(Plan& plan, const Survey& survey) {
  std::erase_if(plan.edits.mounts, [&](const cdi::Mount& mount) {
    const auto blocked = survey.blocked_mounts.find(mount.container_path);
    if (blocked == survey.blocked_mounts.end()) return false;
    if (!blocked->second.is_on_volume_already)
      plan.notes.warning(fmt::format("leaving out {}: {}", printable(mount.container_path),
                                     blocked->second.reason.what()));
    return true;
  });
}

void record_gpus(Plan& plan, const Ask& ask, const Survey& survey, const Grant& grant) {
  if (is_by_hook(ask, survey.mode) || is_injected(ask.container)) return;
  Strings pairs;
  for (const auto& [minor, uuid] : survey.gpu_uuids)
    if (std::ranges::count(plan.edits.device_nodes, fmt::format("/dev/nvidia{}", minor),
                           &cdi::DeviceNode::path) > 0)
      pairs.push_back(fmt::format("{}={}", minor, uuid));
  if (pairs.empty()) return;
  const auto hook = std::ranges::find_if(plan.edits.hooks, is_nvidia_cdi_hook);
  if (hook == plan.edits.hooks.end()) {
    plan.annotations[gpu_record_annotation] = join(pairs, ",");
    return;
  }
  for (const Request& request : grant.requests)
    if (is_nvidia_kind(request.name.kind) && driver::is_mig_id(request.name.device) &&
        !request.name.device.starts_with("mig"))
      pairs.push_back("mig=" + request.name.device);
  hook->env.push_back(std::string{gpu_record_prefix} + join(pairs, ","));
}

// createContainer hooks count toward the container's pids limit, and so do runc's own threads.
// Under a tight limit, ours run as one hook at an earlier stage, which is outside the container's
// cgroup.
void respect_pids_limit(Plan& plan, const Container& container, const Survey& survey,
                        const Config& config) {
  constexpr std::int64_t ample_tasks = 16;
  const std::int64_t limit = container.pids_limit.value_or(0);
  if (limit <= 0 || limit >= ample_tasks) return;
  const auto runs_inside = [](const oci::Hook& hook) {
    return hook.stage == "createContainer" && is_nvidia_cdi_hook(hook);
  };
  // crun does not let a user join the namespaces of their own container.
  if (survey.programs.runs_as_root && may_merge_hooks(survey, config) &&
      std::ranges::none_of(container.hooks, runs_inside)) {
    std::vector<cdi::Hook> ours;
    for (cdi::Hook& hook : std::exchange(plan.edits.hooks, {})) {
      const bool is_ours = runs_inside(hook) &&
                           hook.path == survey.programs.edit_settings.hook_program &&
                           !nvidia_hook_name(hook).empty();
      (is_ours ? ours : plan.edits.hooks).push_back(std::move(hook));
    }
    if (!ours.empty()) plan.edits.hooks.push_back(driver::as_steps_from_outside(ours));
  }
  if (std::ranges::any_of(plan.edits.hooks, runs_inside) ||
      std::ranges::any_of(container.hooks, runs_inside))
    plan.notes.warning(fmt::format(
        "the container's pids limit is {}, and its hooks count toward that; if it does not start, "
        "raise the limit to {}",
        limit, ample_tasks));
}

}  // namespace

driver::Nodes nodes_of(const Grant& grant, const LiveDriver& driver, Capabilities capabilities) {
  driver::Nodes nodes = driver.control_nodes;
  std::erase_if(nodes, [&](const driver::Node& node) {
    if (node.device.path.starts_with("/dev/nvidia-uvm")) return !(capabilities & capability::cuda);
    return node.device.path == "/dev/nvidia-modeset" && !(capabilities & capability::display);
  });
  for (const LiveDevice& granted : grant.devices) append(nodes, granted.nodes);
  append(nodes, driver.mig_management_nodes.value);
  append(nodes, grant.imex_nodes);
  std::set<std::string> seen;
  std::erase_if(nodes,
                [&](const driver::Node& node) { return !seen.insert(node.device.path).second; });
  return nodes;
}

Plan make_plan(const Ask& ask, const Survey& survey, const Grant& grant, const Config& config) {
  Plan plan;
  if (grant.refusal || survey.is_waiting_for_driver) return plan;
  plan.edits = survey.drift.corrections;
  plan.stale_mount_sources = survey.drift.stale_mount_sources;
  plan.stale_device_rules = survey.drift.stale_device_rules;
  plan_spec_parts(plan, grant);
  driver::leave_out(survey.excluded.value, plan.edits);
  if (grant.includes_driver && is_by_hook(ask, survey.mode))
    (survey.platform ? plan_platform_for_hook : plan_for_hook)(plan, ask, survey, grant, config);
  else if (grant.includes_driver)
    plan_discovered_edits(plan, grant, survey, config);
  drop_blocked_mounts(plan, survey);
  plan_node_groups(plan, ask, survey, grant, config);
  if (ask.injector == Injector::runtime) respect_pids_limit(plan, ask.container, survey, config);
  merge_own_hooks(plan, ask.container, survey, config);
  record_gpus(plan, ask, survey, grant);
  if (survey.gvisor) adapt_to_gvisor(plan, ask, *survey.gvisor, grant);
  driver::restrict_creation(
      plan.host_nodes,
      {.any = config.load_kmods, .imex_channels = !config.disable_imex_channel_creation});

  // A hook that an engine added, as for Docker's --gpus, would decide a second time.
  plan.removes_prestart_hooks = config.mode != Mode::legacy || !everything_asked(ask).empty();
  const std::set<oci::DeviceRule> wanted{plan.device_rules.begin(), plan.device_rules.end()};
  for (const oci::Hook& hook : ask.container.hooks) {
    if (!is_our_prestart_entry(hook)) continue;
    plan.removes_prestart_hooks = true;
    for (const oci::DeviceRule& rule : rules_of_entry(hook))
      if (!wanted.contains(rule)) plan.stale_device_rules.push_back(rule);
  }
  return plan;
}

}  // namespace nvshim::planner
