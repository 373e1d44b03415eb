#include "survey/take_survey.hpp"

#include "cdi-lib/apply.hpp"
#include "common/process.hpp"
#include "planner/allocation.hpp"
#include "planner/nvidia.hpp"
#include "survey/gvisor.hpp"
#include "survey/kubelet.hpp"
#include "survey/resolver.hpp"
#include "survey/reused_bundle.hpp"
#include "survey/spec_additions.hpp"
#include "survey/volumes.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;
using config::Config;

void settle_mode(Survey& survey, const Ask& ask, Resolver& resolver) {
  if (survey.mode != Mode::automatic || ask.requests.empty()) return;
  const bool is_tegra = resolver.host_kind() == driver::HostKind::tegra;
  survey.mode = is_tegra                         ? Mode::csv
                : ask.injector == Injector::hook ? Mode::legacy
                                                 : Mode::jit_cdi;
  survey.mode_reason = is_tegra ? "this is a Tegra board" : "it is auto's choice for bare ids";
}

Programs find_programs(const config::LoadedConfig& loaded, bool needs_prestart_hook) {
  const Config& config = loaded.config;
  Programs programs{driver::edit_settings_of(config)};
  programs.own_folder = parent_path(own_path());
  programs.cdi_hook_is_ours =
      programs.edit_settings.hook_program == join_path(programs.own_folder, "nvidia-cdi-hook");
  programs.runs_as_root = ::geteuid() == 0;
  programs.is_rootless = is_rootless();
  if (!needs_prestart_hook) return programs;

  const std::string name = config.hook_path.empty() ? Config{}.hook_path : config.hook_path;
  if (const auto found = find_helper(name))
    programs.prestart_hook.value = absolute_path(*found);
  else
    programs.prestart_hook.fault = Error{
        fmt::format("the prestart hook {} is not installed", printable(name)),
        Remedy{"install it beside the runtime, or correct nvidia-container-runtime-hook.path"}};
  programs.config_path = absolute_path(loaded.path);
  programs.hook_environment = {"PATH=" + join(program_folders(), ":")};
  if (const std::string folder = environment_variable("XDG_RUNTIME_DIR");
      !folder.empty() && programs.is_rootless)
    programs.hook_environment.push_back("XDG_RUNTIME_DIR=" + folder);
  return programs;
}

// Resolves an allocated device under the name that `kind` has for it. A spec may know it only by
// its index, and is then matched by its nodes.
Resolution resolve_allocated(Resolver& resolver, const cdi::Registry& registry,
                             const std::string& kind, const std::string& id) {
  Resolution resolution = resolver.resolve({.id = id, .name = {kind, id}});
  if (resolution.node_paths || kind == live_kind) return resolution;
  resolution.node_paths = resolver.node_paths_of({std::string{management_kind}, id});
  if (resolution.node_paths && kind != management_kind)
    for (const std::string& name : registry.device_names(kind))
      if (registry.find({kind, name}).resolved() &&
          resolver.node_paths_of({kind, name}) == resolution.node_paths)
        return resolver.resolve({.id = name, .name = {kind, name}});
  return resolution;
}

void resolve_within_allocation(Survey& survey, const Ask& ask, bool is_enforced,
                               Resolver& resolver) {
  Allocation& allocation = survey.allocation->value;
  for (const Request& request : ask.requests) {
    const auto& [kind, device] = request.name;
    // With nothing allocated no GPU can be granted, so the driver is not woken to find one.
    if (is_enforced && is_nvidia_kind(kind) && allocation.ids.empty() && device != "none") {
      survey.resolutions.push_back({request});
      continue;
    }
    Resolution& resolution = survey.resolutions.emplace_back(resolver.resolve(request));
    if (!is_nvidia_kind(kind) || allocation.ids.empty()) continue;
    // A name for the pod's own GPU that does not resolve is then granted, and the error says why.
    if (!resolution.node_paths && kind != live_kind)
      resolution.node_paths = resolver.node_paths_of(request.name);
    const bool names_devices =
        resolution.node_paths ? !resolution.node_paths->empty() : names_all_gpus(request.name);
    if (names_devices && !allocation.by_kind.contains(kind))
      for (const std::string& id : allocation.ids)
        allocation.by_kind[kind].push_back(
            resolve_allocated(resolver, survey.spec_files.registry, kind, id));
  }
}

void find_restricted_nodes(Survey& survey, const Container& container) {
  if (container.user.uid == 0 && container.uid_mappings.empty() && !survey.programs.is_rootless)
    return;
  const auto look_at = [&](const cdi::DeviceNode& node) {
    const auto found = cdi::inspect_host_node(node.path_on_host());
    if (found && (found->file_mode.value_or(0) & 06) != 06)
      survey.restricted_nodes[node.path] = *found;
  };
  for (const driver::Node& node : survey.driver ? survey.driver->control_nodes : driver::Nodes{})
    look_at(node.device);
  for (const Resolution& resolution : survey.resolutions) {
    for (const auto& part : resolution.spec_parts)
      if (part->is_nvidia) std::ranges::for_each(part->edits.device_nodes, look_at);
    for (const driver::PlatformGpu& one : resolution.platform_gpus)
      std::ranges::for_each(one.edits.device_nodes, look_at);
    for (const LiveDevice& device : resolution.devices) {
      look_at(device.nodes.at(0).device);
      std::ranges::for_each(device.drm.device_nodes, look_at);
    }
  }
}

}  // namespace

Strings find_misnamed_specs(const Strings& spec_dirs) {
  const auto is_read = [](const std::string& name) {
    return name.ends_with(".yaml") || name.ends_with(".json");
  };
  Strings paths;
  for (const std::string& folder : spec_dirs)
    for (const std::string& name : result_of([&] { return list_folder(folder); }).value)
      if (!is_read(name) && (is_read(lowercase(name)) || lowercase(name).ends_with(".yml")))
        paths.push_back(join_path(folder, name));
  return paths;
}

SurveyResult take_survey(const Ask& ask, const config::LoadedConfig& loaded, Occasion occasion) {
  const Config& config = loaded.config;
  SurveyResult findings{.survey = {.mode = ask.mode, .mode_reason = ask.mode_reason}};
  Survey& survey = findings.survey;
  survey.gvisor = find_gvisor(ask, loaded);
  const bool has_gpus = ask.injector == Injector::runtime && has_injected_edits(ask.container);
  if (ask.requests.empty() && ask.superseded.empty() && !ask.fault && !has_gpus) return findings;

  // The driver's own pod may ask for GPUs, and must start before there are any.
  survey.is_waiting_for_driver =
      config.forward_without_driver &&
      !driver::has_any_driver(driver::options_of(config), driver::csv_source_of(config));
  if (survey.is_waiting_for_driver || ask.fault) return findings;

  const auto is_live = [](const Request& request) { return request.name.kind == live_kind; };
  if (!ask.superseded.empty() || !std::ranges::all_of(ask.requests, is_live)) {
    survey.spec_files.folders = config::spec_folders(config);
    survey.spec_files.registry = cdi::Registry::scan(survey.spec_files.folders);
  }
  survey.programs =
      find_programs(loaded, survey.mode == Mode::legacy && ask.injector == Injector::runtime);

  Resolver resolver{ask, config, occasion, survey, findings.changes};
  settle_mode(survey, ask, resolver);
  if (has_gpus) survey.drift = resolver.check_bundle();
  if (!ask.superseded.empty())
    survey.superseded_node_paths = resolver.known_node_paths_of(ask.superseded);
  if (!exemption_of(ask, config)) {
    survey.allocation =
        result_of([&] { return Allocation{read_allocation(config.kubelet_checkpoint, *ask.pod)}; });
    resolve_within_allocation(survey, ask,
                              config.require_kubelet_allocation == config::AllocationRule::enforced,
                              resolver);
  } else {
    for (const Request& request : ask.requests)
      survey.resolutions.push_back(resolver.resolve(request));
  }
  survey.excluded = result_of([&] { return resolver.excluded_gpus(); });
  resolver.finish();

  if (std::ranges::count(survey.resolutions, Resolution::Answer::none, &Resolution::answer) > 0)
    survey.spec_files.misnamed = find_misnamed_specs(survey.spec_files.folders);
  if (survey.driver || survey.platform)
    for (const driver::Companion& companion : ask.companions)
      survey.companions[companion.variable] =
          driver::companion_edits(companion, resolver.options(), survey.programs.edit_settings);
  try {
    check_required_sockets(config.required_sockets, resolver.options());
  } catch (const Error& error) {
    survey.socket_fault = error;
  }
  find_restricted_nodes(survey, ask.container);
  if (ask.injector == Injector::runtime) find_blocked_mounts(survey, ask);
  return findings;
}

}  // namespace nvshim::survey
