#include "planner/platforms.hpp"

namespace nvshim::planner {

void note_shared_node(Grant& grant, const Survey& survey) {
  if (grant.platform_gpus.empty() || survey.platform->kind != driver::HostKind::wsl) return;
  Strings ids;
  for (const Request& request : grant.requests)
    if (request.name.kind == live_kind &&
        !contains(Strings{"all", "none"}, lowercase(request.name.device)))
      ids.push_back(request.id);
  if (!ids.empty()) grant.notes.warning(driver::describe_shared_node(ids));
}

std::optional<Facts> platform_facts(const Survey& survey, const std::vector<Resolution>& allowed) {
  const auto& [report, fault] = survey.platform_nvml;
  const bool is_wsl = survey.platform->kind == driver::HostKind::wsl;
  if (fault && !is_wsl) return std::nullopt;
  // The numbers of a board's driver are not those that images ask for, and nor is its brand.
  Facts facts{is_wsl ? report.driver_version : "", {report.cuda_version, fault}};
  for (driver::Gpu gpu : report.gpus) {
    const auto gives_it = [&](const Resolution& resolution) {
      return std::ranges::any_of(resolution.platform_gpus, [&](const driver::PlatformGpu& one) {
        return is_wsl || one.gpu.index == gpu.index;
      });
    };
    if (!is_wsl) gpu.brand.clear();
    if (gpu.fault.empty() && std::ranges::any_of(allowed, gives_it))
      facts.gpus.push_back(std::move(gpu));
  }
  return facts;
}

cdi::Edits plan_platform_edits(const Survey& survey, const Grant& grant) {
  cdi::Edits edits = driver::platform_edits(*survey.platform, survey.programs.edit_settings);
  for (const driver::PlatformGpu& granted : grant.platform_gpus) edits.append(granted.edits);
  return edits;
}

void plan_platform_operations(Plan& plan, const Ask& ask, const Survey& survey,
                              const Grant& grant) {
  const driver::PlatformFiles& files = survey.platform->files;
  for (const cdi::Mount& mount : files.mounts)
    plan.operations.emplace_back(BindMount{mount.host_path, {mount.container_path}});
  for (const std::string& link : files.links)
    if (const auto halves = cut(link, "::"))
      plan.operations.emplace_back(
          CreateLink{{std::string{halves->second}}, std::string{halves->first}});
  for (const driver::PlatformGpu& granted : grant.platform_gpus)
    for (const cdi::DeviceNode& node : granted.edits.device_nodes) {
      plan.host_nodes.push_back({.device = node, .creatable = false});
      if (!ask.omitted.nodes)
        plan.operations.emplace_back(
            BindMount{node.path_on_host(), {node.path}, BindMount::Kind::node});
    }
  UpdateLibraryCache update;
  for (const std::string& folder : files.library_folders) update.folders.push_back({folder});
  append(plan.operations, {ChooseLibcuda{}, update});
}

}  // namespace nvshim::planner
