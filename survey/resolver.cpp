#include "survey/resolver.hpp"

#include "cdi-lib/apply.hpp"
#include "driver/nvml/selection.hpp"
#include "driver/prepare.hpp"
#include "planner/nvidia.hpp"
#include "planner/spec_lookup.hpp"
#include "survey/moved_gpus.hpp"
#include "survey/moved_mig_devices.hpp"
#include "survey/reused_bundle.hpp"
#include "survey/spec_additions.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;
using Answer = Resolution::Answer;
using DeviceNodes = std::vector<cdi::DeviceNode>;

void add_to(NodePaths& node_paths, const cdi::DeviceNode& node) {
  const std::string folder = parent_path(node.path);
  if (is_gpu_node(node.path) || folder == driver::caps_folder || folder == driver::imex_folder)
    node_paths.insert(node.path);
}

// A file's top-level edits come before those of its device.
std::vector<cdi::Definition> with_top_levels(const std::vector<cdi::Definition>& definitions) {
  std::vector<cdi::Definition> parts;
  for (const cdi::Definition& definition : definitions) {
    parts.push_back({definition.file, nullptr});
    if (definition.device) parts.push_back(definition);
  }
  return parts;
}

DeviceNodes written_nodes_in(const std::vector<cdi::Definition>& definitions) {
  DeviceNodes nodes;
  for (const cdi::Definition& definition : with_top_levels(definitions))
    append(nodes, edits_of(definition).device_nodes);
  return nodes;
}

NodePaths node_paths_in(const DeviceNodes& nodes) {
  NodePaths node_paths;
  for (const cdi::DeviceNode& node : nodes) add_to(node_paths, node);
  return node_paths;
}

// Whether a spec has a kind that the management kind falls back to. A rejected file counts, unless
// it plainly has another kind.
bool has_fallback_spec(const cdi::Registry& registry) {
  const auto may_be_one = [](const std::string& path) {
    const std::string text = result_of([&] { return read_file(path, max_document_size); }).value;
    return !cut(text, "kind") || !contains(text, '/') || cut(text, gpu_kind).has_value();
  };
  return contains(registry.kinds(), device_plugin_kind) || contains(registry.kinds(), gpu_kind) ||
         std::ranges::any_of(registry.rejected_paths(), may_be_one);
}

// The root is chosen before anything is read under it. With the GPU Operator, only the management
// spec may say where the driver container has put its files.
driver::Options choose_driver_root(const Ask& ask, const config::Config& config,
                                   const cdi::Registry& registry) {
  driver::Options options = driver::options_of(config);
  if (options.root.empty() && std::ranges::any_of(ask.requests, [](const Request& request) {
        return request.name.kind == management_kind;
      }))
    options.root = recorded_root(registry, std::string{management_kind});
  return options;
}

LiveDriver describe_driver(const Ask& ask, const driver::Host& host,
                           const driver::NodeTable& table) {
  LiveDriver found{.installation = host.installation(),
                   .control_nodes = table.control_nodes(),
                   .caps_folder = host.options().node_on_host(driver::caps_folder),
                   .proc_root = host.procfs().on_host("/")};
  std::erase_if(found.control_nodes, [&](const driver::Node& node) {
    const bool is_unused =
        node.device.path == "/dev/nvidia-uvm" && !(ask.capabilities.value & capability::cuda);
    return (node.is_optional() || is_unused) && !exists(node.device.path_on_host());
  });
  found.imex_nodes = result_of([&] {
    driver::Nodes nodes;
    for (const unsigned number : ask.imex_channels.value)
      nodes.push_back(table.imex_channel(number));
    return nodes;
  });
  found.mig_management_nodes = result_of([&] {
    driver::Nodes nodes;
    for (const std::string& right : ask.mig_rights.value)
      nodes.push_back(table.mig_management(right));
    return nodes;
  });
  for (const char* name : {"params", "version", "registry"})
    if (std::string path = join_path(driver::proc_folder, name);
        exists(host.procfs().on_host(path)))
      found.proc_files.push_back(std::move(path));
  return found;
}

}  // namespace

Resolver::Resolver(const Ask& ask, const config::Config& config, Occasion occasion, Survey& survey,
                   HostChanges& changes)
    : ask_{ask},
      config_{config},
      occasion_{occasion},
      survey_{survey},
      changes_{changes},
      options_{choose_driver_root(ask, config, survey.spec_files.registry)},
      kernel_{options_},
      platform_{options_,
                driver::csv_source_of(
                    config, ask.container.variable("NVIDIA_REQUIRE_JETPACK") == "csv-mounts=all"),
                survey.programs.edit_settings, kernel_, nvml_use()} {
  if (survey.mode == Mode::csv) platform_.assume(driver::HostKind::tegra);
}

driver::HostKind Resolver::host_kind() {
  const driver::HostKind kind = platform_.kind();
  const bool is_settled = survey_.mode != Mode::automatic && survey_.mode != Mode::csv;
  return kind == driver::HostKind::tegra && is_settled && is_by_hook(ask_, survey_.mode)
             ? driver::HostKind::nvml
             : kind;
}

const driver::PlatformDriver& Resolver::platform_driver() {
  if (!survey_.platform) survey_.platform = platform_.driver();
  return *survey_.platform;
}

driver::NvmlUse Resolver::nvml_use() const {
  if (occasion_ == Occasion::dry_run) return driver::NvmlUse::unless_it_creates_nodes;
  return occasion_ == Occasion::last ? driver::NvmlUse::always : driver::NvmlUse::only_saved;
}

HostNow Resolver::host_now() {
  const auto ask_nvml = [this](const std::string& id) {
    Strings warnings;
    return driver::select_devices(host(), id, warnings).at(0);
  };
  return {options_, kernel_, platform_, ask_nvml, changes_.driver_to_load};
}

driver::Host& Resolver::host() {
  if (host_) return *host_;
  if (survey_.driver_fault) throw Error{*survey_.driver_fault};
  try {
    if (occasion_ == Occasion::before_loading && config_.load_kmods &&
        driver::needs_loading(options_, kernel_, ask_.capabilities.value)) {
      changes_.driver_to_load = {options_, ask_.capabilities.value};
      throw Error{"the driver is yet to be loaded"};
    }
    driver::Host host{options_, kernel_, nvml_use()};
    survey_.driver = describe_driver(ask_, host, table_.emplace(options_));
    return host_.emplace(std::move(host));
  } catch (const Error& error) {
    // A board's own driver fails these checks when it is well, so their remedies would mislead.
    const bool is_board = !changes_.driver_to_load && platform_.kind() == driver::HostKind::tegra;
    survey_.driver_fault =
        is_board ? Error{"this is a Tegra board, whose integrated GPU the prestart hook and "
                         "nvidia-container-cli cannot give, and no driver of a discrete GPU "
                         "answers: " + error.cause(),
                         Remedy{"use nvidia-container-runtime with the mode auto or csv"}}
                 : error;
    throw Error{*survey_.driver_fault};
  }
}

void Resolver::finish() {
  // The audit log names by UUID the GPUs that an engine has injected, too.
  if (!config_.audit_log.empty() && is_injected(ask_.container)) kernel_.answering();
  if (survey_.platform && !ask_.requirements.empty()) survey_.platform_nvml = platform_.nvml();
  driver::NvmlOutcome outcome = platform_.nvml_outcome();
  if (host_) {
    if (!ask_.requirements.empty())
      survey_.driver->cuda_version = result_of([&] { return host_->nvml().cuda_version; });
    if (!survey_.driver_fault) survey_.driver_fault = host_->nvml_fault();
    survey_.driver->node_nvml_would_create = host_->node_nvml_would_create();
    outcome = host_->nvml_outcome();
  }
  const auto is_settled = [](const Resolution& resolution) {
    return resolution.answer == Answer::spec_files && !resolution.fault;
  };
  const bool can_go_on = !survey_.allocation && !survey_.drift.fault && !survey_.excluded.fault &&
                         !survey_.platform && std::ranges::all_of(survey_.resolutions, is_settled);
  changes_.nvml_need = can_go_on ? std::min(outcome.need, driver::NvmlNeed::refresh) : outcome.need;
  changes_.records = kernel_.records();
  changes_.records.merge(outcome.records);
  if (kernel_.has_been_read())
    for (const driver::ProcGpu& gpu : kernel_.answering())
      if (!gpu.uuid.empty()) survey_.gpu_uuids[gpu.minor] = gpu.uuid;
  for (const Resolution& resolution : survey_.resolutions)
    for (const LiveDevice& found : resolution.devices)
      survey_.gpu_uuids[found.device.gpu.minor] = found.device.gpu.uuid;
}

LiveDevice Resolver::describe(const driver::Device& device) {
  LiveDevice found{device, table_->device_nodes(device)};
  for (const std::string& bus_id : {driver::short_bus_id(device.gpu), device.gpu.bus_id})
    if (std::string path = fmt::format("{}/gpus/{}", driver::proc_folder, bus_id);
        exists(host().procfs().on_host(path)))
      append_new(found.proc_paths, std::move(path));
  if (device.mig) {
    append(found.proc_paths, driver::access_files(device.gpu.minor, *device.mig));
    return found;
  }
  found.drm =
      driver::drm_edits(driver::short_bus_id(device.gpu), options_, survey_.programs.edit_settings);
  if (!ask_.mig_rights.value.empty())
    found.instance_rules = table_->rules_for_all_instances(device.gpu);
  return found;
}

void Resolver::discover(Resolution& resolution) {
  resolution.answer = Answer::discovery;
  if (resolution.request.name.device == "none") resolution.node_paths.emplace();
  host_kind() == driver::HostKind::nvml ? discover_by_nvml(resolution)
                                        : discover_on_platform(resolution);
}

void Resolver::discover_on_platform(Resolution& resolution) {
  const driver::PlatformDriver& driver = platform_driver();
  Strings warnings;
  resolution.platform_gpus =
      driver::select_platform_gpus(driver, resolution.request.name.device, warnings);
  resolution.node_paths.emplace();
  for (const driver::PlatformGpu& one : resolution.platform_gpus)
    if (!one.node.empty()) resolution.node_paths->insert(one.node);
  for (const std::string& warning : warnings) resolution.notes.warning(warning);
}

void Resolver::discover_by_nvml(Resolution& resolution) {
  const std::string& id = resolution.request.name.device;
  if (occasion_ == Occasion::dry_run && driver::is_mig_id(id)) {
    host().nvml_with_mig();
    // The warning says that this id could not be checked. A real start may well grant it.
    if (host().node_nvml_would_create()) return static_cast<void>(resolution.node_paths.emplace());
  }
  Strings warnings;
  NodePaths node_paths;
  for (const driver::Device& device : driver::select_devices(host(), id, warnings))
    for (const driver::Node& node : resolution.devices.emplace_back(describe(device)).nodes)
      add_to(node_paths, node.device);
  resolution.node_paths = std::move(node_paths);
  for (const std::string& warning : warnings) resolution.notes.warning(warning);
}

// This is the last resort for a UUID under the management kind. A spec of a kind that it falls back
// to has the last word on which GPUs there are, and so has the management kind's own.
bool Resolver::may_discover(const cdi::QualifiedName& name) {
  const cdi::Registry& registry = survey_.spec_files.registry;
  if (!is_management_uuid(name) || has_fallback_spec(registry) ||
      !driver::Procfs{options_}.driver_version())
    return false;
  Strings warnings;
  const driver::Device device = driver::select_devices(host(), name.device, warnings).at(0);
  const auto files = registry.winning_files(name.kind);
  Strings offered;
  for (const cdi::SpecFile* file : files)
    for (const cdi::Device& entry : file->spec.devices)
      for (const cdi::DeviceNode& node : written_nodes_in({{file, &entry}}))
        if (node.permissions != "none") offered.push_back(node.path);
  return files.empty() || std::ranges::all_of(table_->device_nodes(device), [&](const auto& node) {
           return contains(offered, node.device.path);
         });
}

// Changing the MIG layout rewrites no spec file. A MIG device that is newer than a generated one is
// discovered, if that file offers its GPU.
bool Resolver::is_new_mig_device(const cdi::QualifiedName& name) {
  const auto files = survey_.spec_files.registry.winning_files(name.kind);
  if (name.kind != gpu_kind || !driver::is_mig_id(name.device) ||
      ask_.injector != Injector::runtime ||
      std::ranges::none_of(files, is_generated, &cdi::SpecFile::spec))
    return false;
  const auto found = result_of([&] { return host_now().ask_nvml(name.device); });
  if (found.fault || !found.value.mig) return false;
  const std::string parent = fmt::format("/dev/nvidia{}", found.value.gpu.minor);
  for (const cdi::SpecFile* file : files)
    for (const cdi::Device& device : file->spec.devices)
      if (node_paths_in(device.edits.device_nodes).contains(parent) &&
          !predates_file(found.value, file->path, host_now()))
        return true;
  return false;
}

// Finds the GPUs, MIG instances and IMEX channels that a spec's nodes give access to.
void Resolver::find_devices_behind(Resolution& resolution, const DeviceNodes& nodes) {
  if (host_kind() != driver::HostKind::nvml) {
    for (const driver::PlatformGpu& one : platform_driver().gpus)
      if (std::ranges::any_of(nodes, [&](const cdi::DeviceNode& node) {
            return node.permissions != "none" && (one.node.empty() || node.path == one.node);
          }))
        resolution.platform_gpus.push_back(one);
    return;
  }
  driver::Host& host = this->host();
  std::set<std::pair<std::string, std::int64_t>> present;  // It holds folders and minors.
  for (const cdi::DeviceNode& written : nodes) {
    if (written.permissions == "none" ||
        !(is_gpu_node(written.path) || written.path.starts_with(driver::caps_folder)))
      continue;
    const cdi::DeviceNode node = cdi::complete_from_host(written);
    if (node.path.starts_with(driver::imex_folder))
      resolution.imex_nodes.push_back(table_->imex_channel(static_cast<unsigned>(node.minor)));
    if (node.major == driver::fixed_major || !is_gpu_node(node.path))
      present.emplace(parent_path(node.path), node.minor);
  }

  const auto is_present = [&](const driver::Node& node) {
    return present.contains({parent_path(node.device.path), node.device.minor});
  };
  for (const auto& [folder, minor] : present) {
    if (folder != "/dev") continue;
    const driver::Gpu gpu = driver::gpu_with_minor(host, static_cast<unsigned>(minor));
    const std::size_t before = resolution.devices.size();
    for (const driver::MigInstance instance : host.procfs().mig_instances(gpu.minor))
      if (std::ranges::all_of(table_->device_nodes({gpu, instance}), is_present))
        resolution.devices.push_back(describe({gpu, instance}));
    if (resolution.devices.size() == before) resolution.devices.push_back(describe({gpu}));
  }
}

DeviceNodes Resolver::current_nodes_in(const std::vector<cdi::Definition>& definitions) {
  DeviceNodes nodes;
  for (const cdi::Definition& definition : with_top_levels(definitions))
    append(nodes, follow_gpus(definition, host_now()).edits.device_nodes);
  return nodes;
}

std::shared_ptr<const SpecPart> Resolver::reconcile(const cdi::Definition& definition) {
  auto& part = spec_parts_[&edits_of(definition)];
  if (part) return part;
  SpecPart found = reconcile_with_host(follow_gpus(definition, host_now()), host_now());
  // What an engine has injected is left as it is.
  if (!definition.device && is_generated(definition.file->spec) && !is_injected(ask_.container))
    add_to_spec(found, ask_.capabilities.value, config_.required_sockets, options_);
  part = std::make_shared<SpecPart>(std::move(found));
  return part;
}

BundleDrift Resolver::check_bundle() {
  const auto drift = result_of([&] { return find_drift(ask_, host_now()); });
  return drift.fault ? BundleDrift{.fault = drift.fault} : drift.value;
}

driver::ExcludedGpus Resolver::excluded_gpus() {
  if (!config_.exclude_gpus.empty() && host_kind() != driver::HostKind::nvml)
    return platform_.excluded_gpus(config_.exclude_gpus);
  return driver::find_excluded_gpus(config_.exclude_gpus, options_, kernel_,
                                    [this]() -> driver::Host& { return host(); });
}

void Resolver::resolve_in_spec_files(Resolution& resolution) {
  const Request& request = resolution.request;
  const auto [lookup, is_usable] = look_up(request.name, survey_.spec_files.registry);
  if (!is_usable) {
    if (!lookup.winning.empty() || !(may_discover(request.name) || is_new_mig_device(request.name)))
      return;
    resolution.notes.info(
        fmt::format("no spec has {}, so it is discovered live", printable(request.id)));
    return discover(resolution);
  }

  resolution.answer = Answer::spec_files;
  const DeviceNodes current_nodes = current_nodes_in(lookup.winning);
  resolution.node_paths = node_paths_in(current_nodes);
  const auto& [file, device] = lookup.winning[0];
  resolution.notes.info(
      fmt::format("{} is {} in {}{}", printable(request.id),
                  device ? file->spec.kind + "=" + device->name : "the top-level edits",
                  files_of(lookup.winning),
                  lookup.shadowed.empty() ? "" : ", which shadows " + files_of(lookup.shadowed)));
  // A hook takes only the devices from a spec, and finds the driver's files itself.
  if (ask_.injector == Injector::hook) return find_devices_behind(resolution, current_nodes);

  DeviceNodes nodes;
  for (const cdi::Definition& definition : with_top_levels(lookup.winning))
    append(nodes, resolution.spec_parts.emplace_back(reconcile(definition))->edits.device_nodes);
  if (ask_.requirements.empty() || std::ranges::none_of(nodes, is_gpu_node, &cdi::DeviceNode::path))
    return;
  // Checking requirements takes NVML. Unless they are enforced, the start can do without its
  // answer.
  if (config_.enforce_requirements) return find_devices_behind(resolution, nodes);
  if (host_kind() == driver::HostKind::tegra ||
      (host_kind() == driver::HostKind::nvml && kernel_.count() == 0))
    return;
  try {
    find_devices_behind(resolution, nodes);
  } catch (const Error& error) {
    resolution.notes.info("NVIDIA_REQUIRE_* is not checked: " + error.cause());
    resolution.devices.clear();
  }
}

Resolution Resolver::resolve(const Request& request) {
  Resolution resolution{request};
  try {
    request.name.kind == live_kind ? discover(resolution) : resolve_in_spec_files(resolution);
  } catch (const Error& error) {
    resolution.fault = error;
  }
  return resolution;
}

std::optional<NodePaths> Resolver::node_paths_of(const cdi::QualifiedName& name) {
  if (const SpecMatch match = look_up(name, survey_.spec_files.registry); match.is_usable)
    return result_of(
               [&] { return std::optional{node_paths_in(current_nodes_in(match.lookup.winning))}; })
        .value;
  if (!driver::Procfs{options_}.driver_version()) return std::nullopt;
  return result_of([&] {
           Resolution resolution{{.name = name}};
           discover_by_nvml(resolution);
           return resolution.node_paths;
         })
      .value;
}

NodePaths Resolver::known_node_paths_of(const Requests& requests) {
  NodePaths node_paths;
  for (const Request& request : requests)
    if (const SpecMatch match = look_up(request.name, survey_.spec_files.registry); match.is_usable)
      node_paths.merge(node_paths_in(written_nodes_in(match.lookup.winning)));
  if (!node_paths.empty() || config_.mode == Mode::cdi) return node_paths;
  try {
    driver::Host host{options_, kernel_, driver::NvmlUse::only_saved};
    Strings warnings;
    for (const Request& request : host.has_cached_nvml() ? requests : Requests{})
      if (!driver::is_mig_id(request.name.device))
        for (const driver::Device& device : select_devices(host, request.name.device, warnings))
          node_paths.insert(fmt::format("/dev/nvidia{}", device.gpu.minor));
  } catch (const Error&) {
    return {};
  }
  return node_paths;
}

}  // namespace nvshim::survey
