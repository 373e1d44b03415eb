#include "planner/gvisor.hpp"

#include "driver/nvml/selection.hpp"
#include "driver/platform.hpp"
#include "planner/nvidia.hpp"

namespace nvshim::planner {
namespace {

// The host's own library folder would not do in LD_LIBRARY_PATH, since the image's libraries in
// that folder would then come before the ones that its programs have chosen.
constexpr std::string_view hookless_library_folder = "/usr/lib/nvshim-driver";

// In place of the hook, runsc runs `nvidia-container-cli configure` with the variable's devices.
void hand_grant_to_runsc(Plan& plan, oci::Hook& hook, const Gvisor& gvisor, const Grant& grant) {
  // It knows the hook only at this stage and by this name.
  hook.stage = "prestart";
  hook.path = join_path(parent_path(hook.path), "nvidia-container-runtime-hook");
  Strings ids;
  for (const LiveDevice& granted : grant.devices) ids.push_back(driver::stable_id(granted.device));
  plan.edits.env.push_back("NVIDIA_VISIBLE_DEVICES=" + (ids.empty() ? "none" : join(ids, ",")));
  plan.runtime_environment = gvisor.cli_environment;
  plan.runtime_environment[Gvisor::capabilities_variable] =
      join(capability::names(grant.capabilities), ",");
}

// Returns the values that our CDI hooks are given for an option.
Strings hook_values(const std::vector<oci::Hook>& hooks, const std::string& option) {
  Strings values;
  for (const oci::Hook& hook : hooks)
    for (std::size_t i = 1; is_nvidia_cdi_hook(hook) && i < hook.args.size(); ++i) {
      if (hook.args[i - 1] == option) values.push_back(hook.args[i]);
      if (hook.args[i].starts_with(option + "="))
        values.push_back(hook.args[i].substr(option.size() + 1));
    }
  return values;
}

// Returns the host's file for each path that the container would have after its hooks had run.
oci::StringMap host_files_by_path(const Plan& plan, const Container& container,
                                  const std::vector<oci::Hook>& hooks) {
  oci::StringMap files;
  for (const oci::Mount& mount : container.mounts)
    if (!contains(plan.stale_mount_sources, mount.source)) files[mount.destination] = mount.source;
  for (const cdi::Mount& mount : plan.edits.mounts) files[mount.container_path] = mount.host_path;
  // A link can lead to a link that comes later, as libcuda.so does to libcuda.so.1.
  const Strings links = hook_values(hooks, "--link");
  for (bool has_grown = true; std::exchange(has_grown, false);)
    for (const std::string& link : links) {
      const auto [target, path] = cut(link, "::").value_or(std::pair{"", ""});
      const auto file = files.find(clean_path(path_from(parent_path(path), target)));
      if (file != files.end()) has_grown |= files.emplace(path, file->second).second;
    }
  return files;
}

// Without the hooks there are no links and no cache, so each library is mounted under each of its
// names in a folder that the loader is told of.
void stand_in_for_hooks(Plan& plan, const Container& container, const Gvisor& gvisor) {
  std::vector<oci::Hook> hooks = container.hooks;
  append(hooks, plan.edits.hooks);
  const Strings folders = hook_values(hooks, "--folder");
  if (folders.empty()) return;
  for (const auto& [path, host_file] : host_files_by_path(plan, container, hooks))
    if (const std::string folder = parent_path(path);
        contains(folders, folder) && base_name(folder) != driver::compat32_triplet)
      plan.edits.mounts.push_back(
          driver::read_only_mount(host_file, join_path(hookless_library_folder, base_name(path))));

  const std::string own_choice{container.variable("LD_LIBRARY_PATH")};
  if (!contains(split_list(own_choice, ':'), hookless_library_folder))
    plan.edits.env.push_back(fmt::format("LD_LIBRARY_PATH={}{}{}", own_choice,
                                         own_choice.empty() ? "" : ":", hookless_library_folder));
  // In legacy mode only the graphics support libraries depend on these hooks.
  const bool is_legacy = std::ranges::any_of(plan.edits.hooks, is_legacy_hook);
  plan.notes.warning(fmt::format(
      "runsc {} may skip createContainer hooks, so the driver's {}libraries are in {}, which "
      "LD_LIBRARY_PATH must keep{}; use gVisor {} or later{}",
      gvisor.release ? std::to_string(*gvisor.release) : "of an unknown release",
      is_legacy ? "graphics support " : "", hookless_library_folder,
      is_legacy ? "" : ", and CUDA forward compatibility is off", Gvisor::first_release_with_hooks,
      is_legacy ? "" : ", or the mode legacy"));
}

}  // namespace

void adapt_to_gvisor(Plan& plan, const Ask& ask, const Gvisor& gvisor, const Grant& grant) {
  // Newer releases look past a final "void" to the entry before it, which is the image's own.
  plan.drops_overridden_requests = true;
  if (const auto hook = std::ranges::find_if(plan.edits.hooks, is_legacy_hook);
      hook != plan.edits.hooks.end())
    hand_grant_to_runsc(plan, *hook, gvisor, grant);
  else if (!ask.container.variable("NVIDIA_VISIBLE_DEVICES").empty())
    plan.edits.env.emplace_back(driver::void_assignment);
  if (gvisor.release.value_or(0) < Gvisor::first_release_with_hooks)
    stand_in_for_hooks(plan, ask.container, gvisor);
}

}  // namespace nvshim::planner
