#include "planner/plan.hpp"

#include "driver/tegra/tegra.hpp"
#include "planner/injection.hpp"
#include "planner/nvidia.hpp"
#include "planner/planning.hpp"

namespace nvshim::planner {
namespace {

bool all_qualified(const Requests& requests) {
  return !requests.empty() && std::ranges::all_of(requests, &Request::is_qualified);
}

Requests read_requests(Planning& planning) {
  const Config& config = planning.config;
  // Only the runtime can tell what an engine did with annotations.
  Requests annotated =
      planning.caller.is_hook ? Requests{} : requests_by_annotation(planning.container, config);
  Notes& notes = planning.plan.notes;
  if (!annotated.empty() && (name_of(config.mode) == "cdi" ||
                             (name_of(config.mode) == "auto" && all_qualified(annotated)))) {
    Notes others;
    ignore(notes, log::Level::info,
           requests_by_mount_or_variable(planning.container, config, others),
           "a request by annotation comes first");
    append(notes.ignored, others.ignored);
    return annotated;
  }
  ignore(notes, log::Level::warning, annotated,
         "annotations count in cdi mode, or in auto when all are qualified CDI names");
  return requests_by_mount_or_variable(planning.container, config, notes);
}

// Takes out the requests that an engine's injection has already answered.
Requests take_superseded(Requests& requests, const Container& container, const Caller& caller) {
  if (requests.empty() || !is_injected(container)) return {};
  return take_if(requests, [&](const Request& request) {
    return caller.is_hook || (request.source != Source::annotation && !request.is_qualified());
  });
}

void note_superseded(Planning& planning, const Requests& superseded) {
  if (superseded.empty()) return;
  cdi::Edits named;
  for (const Request& request : superseded)
    for (const cdi::Definition& found : find_in_spec_files(planning, request))
      if (found.device) named.append(found.device->edits);
  if (named.empty() && name_of(planning.config.mode) != "cdi")
    named = preview_live(planning, superseded);

  std::string rule = "the container's GPUs are already injected";
  const Strings others = gpus_missing_from(planning.container, named);
  if (!others.empty())
    rule += fmt::format(
        ", and {} is not among them; if the bundle is reused, start from its original config.json",
        summarize(others));
  ignore(planning.plan.notes, others.empty() ? log::Level::info : log::Level::warning, superseded,
         rule);
}

// Any pod can declare a mount, and the management kind's `all` is every GPU on the node.
void drop_self_declared_all(Planning& planning, Requests& requests) {
  const auto is_management_all = [&](const Request& request) {
    const cdi::QualifiedName name = request.qualified(planning.config.default_kind);
    return request.source == Source::mount && name.kind == management_kind && name.device == "all";
  };
  if (planning.container.privileged || std::ranges::none_of(requests, is_management_all)) return;
  ignore(planning.plan.notes, log::Level::warning, std::exchange(requests, {}),
         fmt::format("only a privileged container may ask for {}=all by mount{}; request "
                     "nvidia.com/gpu as a pod resource instead",
                     management_kind,
                     is_injected(planning.container) ? "" : ", so this one starts without a GPU"));
}

// The mode, and why.
std::pair<std::string, std::string> resolve_mode(const Planning& planning,
                                                 const Requests& requests) {
  const Config& config = planning.config;
  const bool is_hook = planning.caller.is_hook;
  if (is_hook && config.skip_mode_detection) return {"legacy", "skip-mode-detection is set"};
  if (is_hook && name_of(config.mode) == "jit-cdi")
    return {"legacy", "the hook runs without the runtime"};
  if (name_of(config.mode) != "auto") return {name_of(config.mode), "it is configured"};
  if (requests.empty()) return {"auto", "there is no request to choose by"};
  if (all_qualified(requests)) return {"cdi", "every request is a qualified CDI name"};
  if (driver::is_tegra(planning.options)) return {"csv", "this is a Tegra board"};
  return {is_hook ? "legacy" : "jit-cdi", "it is auto's choice for bare ids"};
}

// The policy is in doubt, so whatever any policy would take for a GPU request is refused.
void refuse_gpu_requests(const Container& container, Config config, const Caller& caller,
                         Error fault) {
  config.accept_envvar_when_unprivileged = config.accept_volume_mounts = true;
  Notes unused;
  Requests requests = requests_by_annotation(container, config);
  if (caller.is_hook) requests.clear();
  if (requests.empty()) requests = requests_by_mount_or_variable(container, config, unused);
  take_superseded(requests, container, caller);
  std::erase_if(requests, [&](const Request& request) {
    return request.source == Source::annotation && request.is_qualified() &&
           !is_nvidia_kind(request.qualified("").kind);
  });
  if (requests.empty()) return;
  fault.add_context("cannot grant {} while the configuration is broken", describe(requests));
  throw Error{std::move(fault)};
}

void decide(Planning& planning, const LoadedConfig& loaded) {
  const Container& container = planning.container;
  Plan& plan = planning.plan;
  std::tie(plan.mode, plan.mode_reason) = resolve_mode(planning, {});
  // The driver's own pod may ask for GPUs, and must start before there are any.
  if (loaded.config.forward_without_driver && !driver::Procfs{planning.options}.driver_version())
    return plan.notes.info("no driver is loaded, so the container is left as it is");
  if (loaded.broken) {
    refuse_gpu_requests(container, loaded.config, planning.caller, *loaded.broken);
    plan.notes.warning("{}", loaded.broken->what());
  }
  plan.removes_legacy_hook = name_of(loaded.config.mode) != "legacy";

  Requests requests = read_requests(planning);
  note_superseded(planning, take_superseded(requests, container, planning.caller));
  drop_self_declared_all(planning, requests);
  std::tie(plan.mode, plan.mode_reason) = resolve_mode(planning, requests);
  requests = keep_allocated(planning, requests);

  if (requests.empty())
    check_injected_driver(container, plan.notes);
  else
    grant(planning, requests);
  withdraw_earlier_hook(planning);
}

}  // namespace

Plan make_plan(const Container& container, const LoadedConfig& loaded, const Caller& caller) {
  Planning planning{container, loaded, caller};
  planning.options.keeps_nvml_answer = static_cast<bool>(caller.load_driver);
  try {
    decide(planning, loaded);
  } catch (const Error& error) {
    throw Refusal{error, std::move(planning.plan)};
  }
  return std::move(planning.plan);
}

}  // namespace nvshim::planner
