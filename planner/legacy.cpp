// Granting devices through the prestart hook.
#include <unistd.h>

#include "common/process.hpp"
#include "planner/nvidia.hpp"
#include "planner/planning.hpp"
#include "planner/requirements.hpp"

namespace nvshim::planner {
namespace {

// The hook's entry lists the rules that came with it, so that a reused bundle can lose them.
constexpr std::string_view rules_variable = "NVSHIM_DEVICE_RULES=";

bool is_wanted(const driver::File& file, Capabilities capabilities) {
  if (file.role == driver::Role::firmware) return true;
  if (file.role == driver::Role::library32 && (capabilities & capability::compat32) == 0)
    return false;
  return (file.needed_for & capabilities) != 0;
}

bool may_use_newer_libcuda(const driver::Selection& selection) {
  return (selection.capabilities & capability::cuda) != 0 &&
         selection.allows_forward_compatibility();
}

// The hook is told the config file and the mode, so that it comes to the same plan.
oci::Hook hook_entry(const Planning& planning) {
  const std::string name =
      planning.config.hook_path.empty() ? Config{}.hook_path : planning.config.hook_path;
  const auto program = find_helper(name);
  if (!program)
    throw Error{
        fmt::format("the prestart hook {} is not installed", printable(name)),
        Remedy{"install it beside the runtime, or correct nvidia-container-runtime-hook.path"}};
  oci::Hook hook{.stage = "prestart",
                 .path = absolute_path(*program),
                 .args = {base_name(*program), "-config", absolute_path(planning.config_path),
                          "-mode", "legacy"},
                 .env = {"PATH=" + join(program_folders(), ":")}};
  if (::geteuid() != 0) {
    // crun does not let a user join the namespaces of their own container, so start in them.
    hook.stage = "createContainer";
    hook.args.emplace_back("-inside");
  }
  if (const std::string folder = environment_variable("XDG_RUNTIME_DIR");
      is_rootless() && !folder.empty())
    hook.env.push_back("XDG_RUNTIME_DIR=" + folder);
  Strings numbers;
  for (const oci::DeviceRule& rule : planning.plan.device_rules)
    numbers.push_back(fmt::format("{}:{}", rule.major.value_or(0), rule.minor.value_or(0)));
  hook.env.push_back(std::string{rules_variable} + join(numbers, ","));
  hook.args.emplace_back("prestart");
  return hook;
}

// The hook itself, and the parts that it does not place.
void add_runtime_edits(Planning& planning, const driver::Selection& selection) {
  const driver::Host& host = planning.host();
  const driver::EditSettings settings = planning.settings();
  cdi::Edits& edits = planning.plan.edits;
  edits.hooks.push_back(hook_entry(planning));
  planning.plan.removes_legacy_hook = true;
  grant_companions(planning);
  if (planning.config.cuda_compat_mode == config::CudaCompatMode::hook &&
      !planning.config.disable_cuda_compat_lib_hook && may_use_newer_libcuda(selection)) {
    driver::add_hook(edits, settings, "enable-cuda-compat",
                     {"--host-driver-version=" + host.version()});
    driver::add_library_folders(edits, settings, {});
  }
  if ((selection.capabilities & capability::drawing) == 0) return;
  for (const auto& [gpu, mig] : selection.devices)
    if (!mig) edits.append(driver::drm_edits(host, settings, gpu));
  edits.append(driver::graphics_edits(host, settings));
}

}  // namespace

HookWork plan_hook_work(const driver::Host& host, const driver::Selection& selection,
                        HookChoices choices) {
  HookWork work;
  for (const driver::File& file : host.files())
    if (is_wanted(file, selection.capabilities))
      work.files.push_back(
          {file.role, host.options().on_host(file.real_path), file.container_path});

  const driver::NodeTable table{host.options()};
  work.nodes = table.nodes_for(selection);
  if (selection.mig_config || selection.mig_monitor)
    work.caps_folder = host.options().node_on_host(driver::caps_folder);
  if (choices.cgroups) {
    for (const driver::Node& node : work.nodes)
      work.device_rules.push_back({true, "c", node.device.major, node.device.minor, "rw"});
    append(work.device_rules, table.mig_management_rules(selection));
  }

  for (const char* name : {"params", "version", "registry"})
    if (const std::string path = join_path(driver::proc_folder, name);
        exists(host.procfs().on_host(path)))
      work.proc_copies.push_back({host.procfs().on_host(path), path});
  for (const std::string& path : driver::proc_paths(host, selection))
    work.proc_binds.push_back({host.procfs().on_host(path), path});

  if (selection.capabilities & capability::drawing)
    for (const driver::Gpu& gpu : selection.gpus()) work.profile_minors.push_back(gpu.minor);
  if (choices.forward_compatibility && may_use_newer_libcuda(selection))
    work.forward_compatible_from = host.version();
  return work;
}

void withdraw_earlier_hook(Planning& planning) {
  Plan& plan = planning.plan;
  for (const oci::Hook& hook : planning.container.hooks)
    for (const std::string& variable : is_legacy_hook(hook) ? hook.env : Strings{}) {
      if (!variable.starts_with(rules_variable)) continue;
      plan.removes_legacy_hook = true;
      for (const std::string& numbers : split_list(variable.substr(rules_variable.size()))) {
        const auto [major, minor] = cut(numbers, ":").value_or(std::pair{"", ""});
        const oci::DeviceRule rule{true, "c", parse_integer<std::int64_t>(major),
                                   parse_integer<std::int64_t>(minor), "rw"};
        if (!contains(plan.device_rules, rule)) plan.stale_device_rules.push_back(rule);
      }
    }
}

void grant_by_hook(Planning& planning, const driver::Selection& selection) {
  const Config& config = planning.config;
  check_requirements(requirements_of(planning.container, config),
                     facts_of(planning.host(), selection));

  Plan& plan = planning.plan;
  // `mount` acts as `ldconfig`: nothing from an image is ever a mount source.
  plan.hook_work = plan_hook_work(
      planning.host(), selection,
      {.cgroups = !config.no_cgroups,
       .forward_compatibility = config.cuda_compat_mode == config::CudaCompatMode::ldconfig ||
                                config.cuda_compat_mode == config::CudaCompatMode::mount});
  plan.host_nodes = plan.hook_work->nodes;
  plan.device_rules = plan.hook_work->device_rules;
  if (!planning.caller.is_hook) add_runtime_edits(planning, selection);
}

}  // namespace nvshim::planner
