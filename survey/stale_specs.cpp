#include "survey/stale_specs.hpp"

#include "cdi-lib/apply.hpp"
#include "common/versions.hpp"
#include "driver/prepare.hpp"
#include "planner/nvidia.hpp"
#include "survey/driver_store.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

// The source of a tmpfs, say, is only a label.
bool needs_source(const cdi::Mount& mount) {
  const bool binds = contains(mount.options, "bind") || contains(mount.options, "rbind");
  return mount.host_path.starts_with('/') && (binds || mount.type.empty() || mount.type == "bind");
}

// /proc/devices has the last word, since the host's node can be as old as the file.
std::optional<std::int64_t> current_major(const cdi::DeviceNode& node,
                                          const driver::Numbers& majors) {
  if (const auto listed = majors.find(driver::module_of_dynamic_node(node.path));
      listed != majors.end())
    return listed->second;
  const auto live = cdi::inspect_host_node(node.path_on_host());
  return live && live->type != "p" ? std::optional{live->major} : std::nullopt;
}

void refresh_major(cdi::DeviceNode& node, const driver::Numbers& majors, SpecPart& part) {
  if (node.major == driver::fixed_major) return;
  const auto major = current_major(node, majors);
  const auto written = result_of([&] { return cdi::complete_from_host(node); });
  if (!major || written.fault || written.value.major == *major) return;
  if (node.major != 0)
    part.warnings.push_back(
        fmt::format("{} gives {} the major {}, but the host's node has {}, which is used; generate "
                    "the spec again",
                    printable(part.file), printable(node.path), node.major, *major));
  if (const auto rule = cdi::device_rule(written.value)) part.stale_device_rules.push_back(*rule);
  node = written.value;
  node.major = *major;
}

void refresh_minor(cdi::DeviceNode& node, SpecPart& part) {
  const auto live =
      has_dynamic_minor(node.major) ? cdi::inspect_host_node(node.path_on_host()) : std::nullopt;
  if (!live || live->minor == node.minor) return;
  part.warnings.push_back(
      fmt::format("{} gives {} the minor {}, but the host's node has {}, which is used; generate "
                  "the spec again",
                  printable(part.file), printable(node.path), node.minor, live->minor));
  if (const auto rule = cdi::device_rule(cdi::complete_from_host(node)))
    part.stale_device_rules.push_back(*rule);
  node.minor = live->minor;
}

// The driver makes its nodes on demand, so some are gone after every boot, and some outlive their
// module's number. Returns false if the container is to do without this one.
bool describe_missing_node(cdi::DeviceNode& node, const driver::Numbers& majors,
                           const HostNow& host, SpecPart& part) {
  const std::string& host_path = node.path_on_host();
  const auto live = cdi::inspect_host_node(host_path);
  const std::string_view module = driver::module_of_dynamic_node(node.path);
  const bool is_unloaded = !module.empty() && !majors.contains(module);
  const bool is_stale = is_unloaded || (live && live->major != current_major(node, majors));
  const bool needs_no_node = exists(host_path) || (!node.type.empty() && node.major != 0);
  if ((needs_no_node && !is_stale) || !host_path.ends_with(node.path)) return true;

  driver::Options options = host.options;
  options.dev_root = join_path(host_path.substr(0, host_path.size() - node.path.size()), "/");
  if (node.path.starts_with("/dev/nvidia") && is_folder(options.node_on_host("/dev")) &&
      driver::Procfs{options}.driver_version()) {
    host.load_if_needed(
        options, node.path == "/dev/nvidia-modeset" ? capability::display : capability::compute);
    if (const auto known = driver::NodeTable{options}.node_at(node.path, host.kernel)) {
      part.missing_nodes.push_back(*known);
      node.type = "c";
      node.major = known->device.major;
      node.minor = known->device.minor;
      return true;
    }
  }
  // DRM numbers are not stable, and a compute job needs none of them.
  if (needs_no_node || !node.path.starts_with("/dev/dri/")) return true;
  part.warnings.push_back(
      fmt::format("{} names {}, which is gone, so it is left out; generate the spec again",
                  printable(part.file), printable(node.path)));
  return false;
}

// Returns the name without its version, as in libnvidia-egl-gbm.so.
std::string stem_of(const cdi::Mount& mount) {
  const std::string name = base_name(mount.container_path);
  return name.substr(0, name.find(".so."));
}

// Puts fresh hooks in place of those that set up the driver's files. A hook that the spec does
// without stays out, and the others keep their order.
void replace_file_hooks(std::vector<cdi::Hook>& hooks, const std::vector<cdi::Hook>& fresh) {
  std::vector<cdi::Hook> result;
  for (const cdi::Hook& old : hooks) {
    const auto same_job = std::ranges::find(fresh, nvidia_hook_name(old), nvidia_hook_name);
    const auto links_a_node = [](const std::string& argument) {
      return cut(argument, "::/dev/").has_value();
    };
    if (same_job == fresh.end() || std::ranges::any_of(old.args, links_a_node))
      result.push_back(old);
    else if (std::ranges::count(result, same_job->args, &cdi::Hook::args) == 0)
      result.push_back({same_job->stage, same_job->path, same_job->args, old.env});
  }
  hooks = std::move(result);
}

bool is_vanished_library(const cdi::Mount& mount) {
  return driver::is_named_like_driver_library(base_name(mount.host_path)) && needs_source(mount) &&
         !exists(mount.host_path);
}

// Mends the spec after an upgrade of the driver, or of a library that has a version of its own.
// Nodes are not touched, so no GPU is added.
void rediscover_driver(SpecPart& part, driver::Options options) {
  cdi::Edits& edits = part.edits;
  const auto recorded = recorded_driver(edits);
  if (!recorded) return;
  if (!recorded->root.empty()) options.root = recorded->root;
  const auto loaded = driver::Procfs{options}.driver_version();
  if (!loaded) return;
  const bool is_same_driver = *loaded == recorded->version;
  const auto vanished = std::ranges::find_if(edits.mounts, is_vanished_library);
  if (is_same_driver && vanished == edits.mounts.end()) return;

  // Sockets do not depend on the version, so the spec's own stand.
  driver::EditSettings settings{.feature_flags = {"disable-ipc-discoverer"}};
  if (const auto hook = std::ranges::find_if(edits.hooks, is_nvidia_cdi_hook);
      hook != edits.hooks.end())
    settings.hook_program = hook->path;
  const driver::Installation installation = driver::find_installation(options, *loaded);
  const std::vector<cdi::Mount> graphics =
      driver::edits_for_role(installation.files, driver::Role::graphics_support, settings).mounts;
  const driver::OptionalParts parts{
      .graphics =
          std::ranges::any_of(edits.mounts,
                              [&](const cdi::Mount& mount) {
                                return driver::is_loader_configuration(mount.container_path) ||
                                       std::ranges::count(graphics, stem_of(mount), stem_of) > 0;
                              }),
      .forward_compatibility = std::ranges::any_of(edits.hooks, [&](const cdi::Hook& hook) {
        return nvidia_hook_name(hook) == "enable-cuda-compat" &&
               hook.args.back() != "enable-cuda-compat";
      })};
  const cdi::Edits fresh = driver::driver_edits(installation, settings, parts);

  // A library that has no successor is an error, which the caller reports.
  if (is_same_driver && std::ranges::count(fresh.mounts, stem_of(*vanished), stem_of) == 0) return;
  const std::string change =
      is_same_driver
          ? fmt::format("mounts {}, which has been replaced", printable(vanished->host_path))
          : fmt::format("was written for driver {}, but {} is loaded", recorded->version, *loaded);

  std::erase_if(edits.mounts, [&](const cdi::Mount& mount) {
    const bool is_old = (!is_same_driver && cut(mount.host_path, recorded->version)) ||
                        std::ranges::count(fresh.mounts, stem_of(mount), stem_of) > 0;
    if (is_old && std::ranges::count(fresh.mounts, mount.host_path, &cdi::Mount::host_path) == 0)
      part.stale_mount_sources.push_back(mount.host_path);
    return is_old;
  });
  append(edits.mounts, fresh.mounts);
  append(edits.env, fresh.env);
  replace_file_hooks(edits.hooks, fresh.hooks);
  part.warnings.push_back(
      fmt::format("{} {}, so its driver files are rediscovered; generate the spec again",
                  printable(part.file), change));
}

}  // namespace

void HostNow::load_if_needed(const driver::Options& where, Capabilities capabilities) const {
  if (driver::needs_loading(where, kernel, capabilities))
    to_load = {where, capabilities | (to_load ? to_load->capabilities : 0)};
}

std::optional<RecordedDriver> recorded_driver(const cdi::Edits& edits) {
  for (const cdi::Mount& mount : edits.mounts) {
    const std::string version = driver_version_in(mount.host_path);
    if (version.empty()) continue;
    const bool rooted = mount.host_path.ends_with(mount.container_path);
    return RecordedDriver{
        version, mount.host_path.substr(
                     0, rooted ? mount.host_path.size() - mount.container_path.size() : 0)};
  }
  return std::nullopt;
}

bool is_generated(const cdi::Spec& spec) {
  return is_nvidia_kind(spec.kind) && std::ranges::any_of(spec.edits.hooks, is_nvidia_cdi_hook);
}

bool is_daemon_socket(const std::string& host_path) {
  const std::string path = clean_path(host_path);
  return path.ends_with("/nvidia-persistenced/socket") ||
         path.ends_with("/nvidia-fabricmanager/socket") || path.ends_with("/nvidia-mps") ||
         base_name(parent_path(path)) == "nvidia-mps";
}

std::string driver_version_in(const std::string& path) {
  const std::string name = base_name(path);
  const std::string version = is_driver_library(name) ? name.substr(name.find(".so.") + 4) : "";
  // Tegra's is libcuda.so.1.1, whatever its release.
  const auto parsed = Version::parse(version);
  return parsed && parsed->first_part() >= 100 ? version : "";
}

std::string recorded_root(const cdi::Registry& registry, const std::string& kind) {
  for (const cdi::SpecFile* file : registry.winning_files(kind))
    if (const auto recorded = recorded_driver(file->spec.edits)) return recorded->root;
  return "";
}

SpecPart reconcile_with_host(SpecPart part, const HostNow& host) {
  cdi::Edits& edits = part.edits;
  const std::string file = printable(part.file);
  const bool is_nvidia = part.is_nvidia;
  with_context("CDI spec " + file, {}, [&] {
    if (is_nvidia) rediscover_driver(part, host.options);
    if (is_nvidia) follow_driver_store(part, host);
    const driver::Numbers majors =
        is_nvidia ? driver::Procfs{host.options}.majors() : driver::Numbers{};
    for (cdi::DeviceNode& node : std::exchange(edits.device_nodes, {})) {
      if (is_nvidia) refresh_major(node, majors, part);
      if (is_nvidia) refresh_minor(node, part);
      if (is_nvidia && !describe_missing_node(node, majors, host, part)) continue;
      // Applying does this again. Here, a failure can name the file.
      cdi::complete_from_host(node);
      edits.device_nodes.push_back(std::move(node));
    }
    std::erase_if(edits.mounts, [&](const cdi::Mount& mount) {
      if (!needs_source(mount) || exists(mount.host_path)) return false;
      if (!is_nvidia || !is_daemon_socket(mount.host_path))
        throw Error{fmt::format("the mount source {} does not exist", printable(mount.host_path)),
                    Remedy{"generate the spec again if the driver has changed"}};
      part.warnings.push_back(
          fmt::format("{} mounts {}, which is gone, so it is left out; start its daemon if the "
                      "container needs it",
                      file, printable(mount.host_path)));
      part.stale_mount_sources.push_back(mount.host_path);
      return true;
    });
  });
  return part;
}

}  // namespace nvshim::survey
