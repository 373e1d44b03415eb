// Turning the requests that are granted into edits or the hook's work, by the plan's mode.
#include "common/process.hpp"
#include "driver/tegra/tegra.hpp"
#include "planner/nvidia.hpp"
#include "planner/planning.hpp"

namespace nvshim::planner {
namespace {

// Each hook costs a process, so those from `first` on share one where that is safe: another
// toolkit's program has no steps, and gVisor looks for hooks by their names.
void merge_hooks(Planning& planning, std::size_t first) {
  std::vector<cdi::Hook>& hooks = planning.plan.edits.hooks;
  const std::vector<cdi::Hook> live(hooks.begin() + static_cast<std::ptrdiff_t>(first),
                                    hooks.end());
  const auto runs_any_hook = [](const std::string& runtime) {
    return contains(Strings{"runc", "docker-runc", "crun"}, base_name(runtime));
  };
  if (live.size() < 2 || live[0].path != join_path(parent_path(own_path()), "nvidia-cdi-hook") ||
      !std::ranges::all_of(planning.config.runtimes, runs_any_hook))
    return;
  hooks.resize(first);
  hooks.push_back(driver::as_steps(live));
}

void grant_by_edits(Planning& planning, Requests requests) {
  Plan& plan = planning.plan;
  const std::string bare_kind = planning.bare_kind();
  Requests live = take_if(requests, [&](const Request& request) {
    return request.qualified(bare_kind).kind == live_kind;
  });
  if (!requests.empty()) append(live, grant_from_spec_files(planning, requests));
  if (live.empty()) return;

  const bool on_tegra = plan.mode == "csv" || driver::is_tegra(planning.options);
  const std::size_t hooks_from_specs = plan.edits.hooks.size();
  (on_tegra ? grant_from_csv : grant_live)(planning, live);
  grant_companions(planning);
  merge_hooks(planning, hooks_from_specs);
  plan.edits.env.emplace_back(driver::void_assignment);
}

void grant_in_mode(Planning& planning, const Requests& requests) {
  const std::string& mode = planning.plan.mode;
  if (mode == "legacy") return grant_by_hook(planning, select_live(planning, requests, true));
  if (!planning.caller.is_hook) return grant_by_edits(planning, requests);
  if (mode == "cdi") return grant_by_hook(planning, select_from_spec_files(planning, requests));
  throw Error{
      "invoking the NVIDIA Container Runtime Hook directly (e.g. specifying the docker "
      "--gpus flag) is not supported in csv mode",
      Remedy{"use the NVIDIA Container Runtime (e.g. specify the --runtime=nvidia flag) instead"}};
}

// No mount point can be made in a read-only volume, and a job can do without loader configuration.
void drop_unplaceable_configuration(Planning& planning) {
  std::erase_if(planning.plan.edits.mounts, [&](const cdi::Mount& mount) {
    const std::string& path = mount.container_path;
    if (!driver::is_loader_configuration(path)) return false;
    // Mounts come parents first, so the last that holds the path is the one that counts.
    const oci::Mount* volume = nullptr;
    for (const oci::Mount& candidate : planning.container.mounts)
      if (path.starts_with(clean_path(candidate.destination) + "/")) volume = &candidate;
    if (!volume || !contains(volume->options, "ro") ||
        exists(volume->source + path.substr(clean_path(volume->destination).size())))
      return false;
    planning.plan.notes.warning(
        "leaving out {}, because {} is a read-only volume; graphics may need it", printable(path),
        printable(volume->destination));
    return true;
  });
}

}  // namespace

void grant(Planning& planning, const Requests& requests) {
  Plan& plan = planning.plan;
  plan.requests = requests;
  plan.notes.all.push_back({log::Level::info,
                            fmt::format("granting {} in mode {}, because {}", describe(requests),
                                        plan.mode, plan.mode_reason),
                            true});
  grant_in_mode(planning, requests);
  drop_unplaceable_configuration(planning);
  driver::restrict_creation(plan.host_nodes,
                            {.any = planning.config.load_kmods,
                             .imex_channels = !planning.config.disable_imex_channel_creation});
}

}  // namespace nvshim::planner
