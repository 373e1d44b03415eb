#include "planner/grant.hpp"

#include "planner/allocation.hpp"
#include "planner/exclusion.hpp"
#include "planner/nvidia.hpp"
#include "planner/platforms.hpp"
#include "planner/requirements.hpp"
#include "planner/spec_lookup.hpp"

namespace nvshim::planner {
namespace {

using config::Config;
using Answer = Resolution::Answer;
using Resolutions = std::vector<Resolution>;

void note_engine_injection(const Ask& ask, const Survey& survey, Notes& notes) {
  Strings others;
  for (const std::string& path : survey.superseded_node_paths)
    if (std::ranges::count(ask.container.devices, path, &oci::Device::path) == 0)
      others.push_back(printable(path));
  std::string rule = "the container's GPUs are already injected";
  if (!others.empty())
    rule += fmt::format(
        ", and {} is not among them; if the bundle is reused, start from its original config.json",
        summarize(others));
  notes.drop(others.empty() ? log::Level::info : log::Level::warning, ask.superseded, rule);
}

// Any pod can declare a mount, and the management kind's `all` is every GPU on the node.
bool declares_itself_a_manager(const Ask& ask, const Config& config) {
  return !ask.container.privileged &&
         std::ranges::any_of(ask.requests, [&](const Request& request) {
           return request.source == Source::mount && request.name.device == "all" &&
                  (request.is_qualified() ? request.name.kind : config.default_kind) ==
                      management_kind;
         });
}

// With "warn", the container is granted as if the rule were off.
Resolutions apply_allocation_rule(Grant& grant, const Ask& ask, const Survey& survey,
                                  const Config& config) {
  if (!survey.allocation) {
    grant.warrant = exemption_of(ask, config).value_or("");
    return survey.resolutions;
  }
  grant.is_held_to_allocation = config.require_kubelet_allocation != config::AllocationRule::warn;
  const Result<AllocationCut> allowed = result_of([&] { return cut_to_allocation(ask, survey); });
  grant.unallocated = allowed.value.lost;
  grant.warrant = allowed.value.lost.empty() ? "the kubelet allocated it" : allowed.value.rule;
  if (grant.is_held_to_allocation) {
    append(grant.notes, allowed.or_throw().notes);
    return allowed.value.kept;
  }
  if (allowed.fault) {
    for (const Request& request : ask.requests) grant.unallocated.push_back(request.id);
    grant.warrant = allowed.fault->what();
  }
  return survey.resolutions;
}

// Notes that the kubelet cannot allocate something, and returns whether it is dropped for that.
bool drops_unallocated(Grant& grant, std::string_view what, std::string_view why) {
  if (grant.unallocated.empty()) grant.warrant = why;
  grant.unallocated.emplace_back(what);
  if (grant.is_held_to_allocation)
    grant.notes.warning(
        fmt::format("ignoring {}: require-kubelet-allocation is on, and {}", what, why));
  return grant.is_held_to_allocation;
}

void add_devices(Grant& grant, const std::vector<LiveDevice>& devices) {
  for (const LiveDevice& device : devices) {
    if (std::ranges::count(grant.devices, device.nodes, &LiveDevice::nodes) > 0) continue;
    grant.devices.push_back(device);
    const auto& [gpu, mig] = device.device;
    grant.notes.info(fmt::format("GPU {}{} is /dev/nvidia{}, {}", gpu.index,
                                 mig ? fmt::format(" (MIG instance {}/{})", mig->gi, mig->ci) : "",
                                 gpu.minor, gpu.uuid));
  }
}

void check_mode_can_serve(const Request& request, const Ask& ask, Mode mode) {
  if (ask.injector == Injector::hook && mode == Mode::csv)
    throw Error{
        "invoking the NVIDIA Container Runtime Hook directly (e.g. specifying the docker "
        "--gpus flag) is not supported in csv mode",
        Remedy{"use the NVIDIA Container Runtime (e.g. specify the --runtime=nvidia flag) "
               "instead"}};
  if (mode == Mode::legacy && request.name.kind != live_kind)
    throw Error{fmt::format("device error: {}: unknown device: legacy mode takes no CDI names",
                            printable(request.id)),
                Remedy{"ask for an index or a UUID, or use mode auto or cdi"}};
  if (ask.injector == Injector::hook && !is_nvidia_kind(request.name.kind))
    throw Error{fmt::format("device error: {}: the prestart hook gives only NVIDIA's devices",
                            printable(request.name.str())),
                Remedy{"use nvidia-container-runtime, or the engine's own CDI support"}};
}

// A request that is allowed and cannot be met refuses the container.
void grant_devices(Grant& grant, const Resolutions& allowed, const Ask& ask, const Survey& survey) {
  Requests unresolved;
  for (const Resolution& resolution : allowed) {
    grant.requests.push_back(resolution.request);
    if (resolution.node_paths)
      grant.node_paths.insert(resolution.node_paths->begin(), resolution.node_paths->end());
    check_mode_can_serve(resolution.request, ask, survey.mode);
    if (resolution.answer == Answer::none && !resolution.fault)
      unresolved.push_back(resolution.request);
  }
  if (std::ranges::any_of(grant.requests,
                          [](const Request& request) { return request.name.kind != live_kind; }))
    for (const std::string& rejected : survey.spec_files.registry.rejected())
      grant.notes.warning("skipping a CDI spec: " + rejected);
  if (!unresolved.empty()) throw unresolvable(unresolved, survey.spec_files);

  std::set<const SpecPart*> seen;
  for (const Resolution& resolution : allowed) {
    append(grant.notes, resolution.notes);
    if (resolution.fault) throw Error{*resolution.fault};
    for (const auto& part : resolution.spec_parts) {
      if (!seen.insert(part.get()).second) continue;
      grant.spec_parts.push_back(part);
      for (const std::string& warning : part->warnings) grant.notes.warning(warning);
    }
    if (resolution.answer != Answer::discovery && ask.injector == Injector::runtime) continue;
    grant.includes_driver = true;
    for (const driver::PlatformGpu& one : resolution.platform_gpus)
      if (std::ranges::count(grant.platform_gpus, one.id, &driver::PlatformGpu::id) == 0)
        grant.platform_gpus.push_back(one);
    add_devices(grant, resolution.devices);
    append(grant.imex_nodes, resolution.imex_nodes);
  }
}

// IMEX channels and MIG management come only with discovery on an ordinary host.
void grant_driver_features(Grant& grant, const Ask& ask, const Survey& survey, bool by_hook) {
  // They only add to what the CDI modes give, so there an unknown name is passed over.
  grant.capabilities = by_hook ? ask.capabilities.or_throw() : ask.capabilities.value;
  if (survey.platform) return note_shared_node(grant, survey);
  const LiveDriver& driver = survey.driver.value();
  grant.mig_rights = ask.mig_rights.or_throw();
  driver.mig_management_nodes.or_throw();
  const bool asks_for_channels = ask.imex_channels.fault || !ask.imex_channels.value.empty();
  if (!survey.allocation || !asks_for_channels ||
      !drops_unallocated(grant, "the request for IMEX channels", "the kubelet allocates none")) {
    ask.imex_channels.or_throw();
    append(grant.imex_nodes, driver.imex_nodes.or_throw());
  }

  const auto is_uvm = [](const driver::Node& node) {
    return node.device.path == "/dev/nvidia-uvm";
  };
  if ((grant.capabilities & capability::cuda) && !grant.devices.empty() &&
      std::ranges::none_of(driver.control_nodes, is_uvm))
    throw Error{
        "device error: /dev/nvidia-uvm does not exist, and /proc/devices has no nvidia-uvm",
        Remedy{"run `modprobe nvidia-uvm`, or leave compute out of NVIDIA_DRIVER_CAPABILITIES"}};
}

void grant_companions(Grant& grant, const Ask& ask, const Survey& survey) {
  for (const driver::Companion& companion : ask.companions) {
    const cdi::Edits& edits = survey.companions.at(companion.variable);
    if (survey.allocation && survey.allocation->value.ids.empty() &&
        drops_unallocated(grant, companion.variable, "the container was allocated no GPU"))
      continue;
    if (edits.empty())
      grant.notes.warning(fmt::format("{} is enabled, but the host has no {}", companion.variable,
                                      companion.nodes));
    else
      grant.companion_edits.append(edits);
  }
}

std::optional<Facts> facts_for_requirements(const Resolutions& allowed, const Survey& survey) {
  if (survey.platform) return platform_facts(survey, allowed);
  if (!survey.driver || survey.driver->node_nvml_would_create) return std::nullopt;
  Facts facts{survey.driver->installation.version, survey.driver->cuda_version};
  for (const Resolution& resolution : allowed)
    for (const LiveDevice& device : resolution.devices)
      if (std::ranges::count(facts.gpus, device.device.gpu.uuid, &driver::Gpu::uuid) == 0)
        facts.gpus.push_back(device.device.gpu);
  return facts;
}

void review_requirements(Grant& grant, const Resolutions& allowed, const Ask& ask,
                         const Survey& survey, bool is_enforced) {
  const std::optional<Facts> facts = facts_for_requirements(allowed, survey);
  const bool has_gpus =
      !std::ranges::all_of(allowed, &driver::PlatformGpus::empty, &Resolution::platform_gpus);
  if (!facts || (!grant.includes_driver && !has_gpus && facts->gpus.empty())) return;
  try {
    check_requirements(ask.requirements, *facts);
  } catch (const Error& error) {
    if (is_enforced || (survey.platform && survey.platform->kind == driver::HostKind::tegra)) throw;
    grant.notes.warning(error.cause() +
                        "; starting anyway, because nvshim.enforce-requirements is false");
  }
}

// An engine applies a spec file as it is written. Our corrections can add to that, but an engine
// that has handed out another GPU by the same name must be stopped.
void check_no_outdated_nodes(const Grant& grant, const Container& container) {
  if (container.privileged || !is_injected(container)) return;
  std::set<std::string> others;
  for (const oci::Device& device : container.devices) others.insert(device.path);
  for (const auto& part : grant.spec_parts)
    for (const cdi::DeviceNode& node : part->edits.device_nodes) others.erase(node.path);
  for (const auto& part : grant.spec_parts)
    for (const std::string& path : part->outdated_nodes)
      if (others.contains(path))
        throw Error{fmt::format("device error: the container was given {} from {}, and that is "
                                "now another GPU's node",
                                printable(path), printable(part->file)),
                    Remedy{"generate the spec again, and create the container afresh"}};
}

void check_required_mounts(const Grant& grant, const Survey& survey, bool by_hook) {
  const auto is_granted = [&](const SpecPart* part) {
    const auto address_of = [](const auto& granted) { return granted.get(); };
    return part ? std::ranges::count(grant.spec_parts, part, address_of) > 0
                : grant.includes_driver && !by_hook;
  };
  for (const auto& [path, blocked] : survey.blocked_mounts)
    if (blocked.is_required && !blocked.is_on_volume_already && is_granted(blocked.part))
      throw Error{blocked.reason};
}

// Throws the refusal.
void decide(Grant& grant, const Ask& ask, const Survey& survey, const Config& config) {
  if (survey.is_waiting_for_driver)
    return grant.notes.info("no driver is loaded, so the container is left as it is");
  if (ask.fault) throw Error{*ask.fault};
  note_engine_injection(ask, survey, grant.notes);
  if (survey.drift.fault) throw Error{*survey.drift.fault};
  for (const std::string& warning : survey.drift.warnings) grant.notes.warning(warning);
  if (declares_itself_a_manager(ask, config))
    return grant.notes.drop(
        log::Level::warning, ask.requests,
        fmt::format("only a privileged container may ask for {}=all by mount{}; request "
                    "nvidia.com/gpu as a pod resource instead",
                    management_kind,
                    is_injected(ask.container) ? "" : ", so this one starts without a GPU"));

  if (survey.driver && survey.driver->node_nvml_would_create)
    grant.notes.warning(fmt::format(
        "NVML was not asked, because it would create {}; so GPUs are numbered by PCI address, and "
        "their brands, MIG ids and NVIDIA_REQUIRE_* are not checked",
        printable(*survey.driver->node_nvml_would_create)));
  const bool by_hook = is_by_hook(ask, survey.mode);
  check_injected_gpus(ask.container, survey, grant.notes);
  Resolutions allowed = apply_allocation_rule(grant, ask, survey, config);
  apply_exclusions(allowed, survey, grant.notes);
  grant_devices(grant, allowed, ask, survey);
  const bool has_driver =
      grant.includes_driver || std::ranges::any_of(grant.spec_parts, &SpecPart::is_nvidia);
  if (has_driver && survey.socket_fault) throw Error{*survey.socket_fault};
  check_no_outdated_nodes(grant, ask.container);
  check_required_mounts(grant, survey, by_hook);
  if (grant.includes_driver) grant_driver_features(grant, ask, survey, by_hook);
  review_requirements(grant, allowed, ask, survey, by_hook || config.enforce_requirements);
  if (grant.includes_driver) {
    grant_companions(grant, ask, survey);
    survey.programs.prestart_hook.or_throw();
  }
  if (!grant.is_held_to_allocation && !grant.unallocated.empty())
    grant.notes.warning(fmt::format("require-kubelet-allocation = true would drop {}: {}",
                                    printable(summarize(grant.unallocated)), grant.warrant));
}

}  // namespace

Grant make_grant(const Ask& ask, const Survey& survey, const Config& config) {
  Grant grant{.notes = ask.notes};
  try {
    decide(grant, ask, survey, config);
    return grant;
  } catch (const Error& error) {
    return {.requests = grant.requests, .notes = grant.notes, .refusal = error};
  }
}

}  // namespace nvshim::planner
