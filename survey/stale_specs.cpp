#include "survey/stale_specs.hpp"

#include <array>

#include "cdi-lib/apply.hpp"
#include "common/versions.hpp"
#include "driver/prepare.hpp"
#include "planner/nvidia.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

struct RecordedDriver {
  std::string version;
  std::string root;
};

std::optional<RecordedDriver> recorded_driver(const cdi::Edits& edits) {
  for (const cdi::Mount& mount : edits.mounts) {
    const std::string name = base_name(mount.host_path);
    if (!is_driver_library(name)) continue;
    const std::string version = name.substr(name.find(".so.") + 4);
    // Tegra's is libcuda.so.1.1, whatever its release.
    if (const auto parsed = Version::parse(version); !parsed || parsed->first_part() < 100)
      continue;
    const bool rooted = mount.host_path.ends_with(mount.container_path);
    return RecordedDriver{
        version, mount.host_path.substr(
                     0, rooted ? mount.host_path.size() - mount.container_path.size() : 0)};
  }
  return std::nullopt;
}

// These exist only while their daemon runs.
constexpr auto daemon_sockets = std::to_array<std::string_view>(
    {"/nvidia-persistenced/socket", "/nvidia-fabricmanager/socket", "/nvidia-mps"});

bool is_daemon_socket(const cdi::Mount& mount) {
  const std::string path = clean_path(mount.host_path);
  return base_name(parent_path(path)) == "nvidia-mps" ||
         std::ranges::any_of(daemon_sockets,
                             [&](std::string_view end) { return path.ends_with(end); });
}

// The source of a tmpfs, say, is only a label.
bool needs_source(const cdi::Mount& mount) {
  const bool binds = contains(mount.options, "bind") || contains(mount.options, "rbind");
  return mount.host_path.starts_with('/') && (binds || mount.type.empty() || mount.type == "bind");
}

void refresh_major(cdi::DeviceNode& node, const std::string& file, SpecPart& part) {
  if (node.major == 0 || node.major == driver::fixed_major) return;
  const auto live = cdi::inspect_host_node(node.path_on_host());
  if (!live || live->type == "p" || live->major == node.major) return;
  part.warnings.push_back(
      fmt::format("{} gives {} the major {}, but the host's node has {}, which is used; generate "
                  "the spec again",
                  file, printable(node.path), node.major, live->major));
  if (const auto rule = cdi::device_rule(cdi::complete_from_host(node)))
    part.stale_device_rules.push_back(*rule);
  node.major = live->major;
}

// The driver makes its nodes on demand, so some are gone after every boot. Returns false if the
// container is to do without this one.
bool describe_missing_node(cdi::DeviceNode& node, const std::string& file, driver::Options options,
                           SpecPart& part, std::optional<DriverToLoad>& to_load) {
  const std::string& host_path = node.path_on_host();
  if (exists(host_path) || !host_path.ends_with(node.path) ||
      (!node.type.empty() && node.major != 0))
    return true;
  options.dev_root = join_path(host_path.substr(0, host_path.size() - node.path.size()), "/");
  if (node.path.starts_with("/dev/nvidia") && is_folder(options.node_on_host("/dev")) &&
      driver::Procfs{options}.driver_version()) {
    const Capabilities needed =
        node.path == "/dev/nvidia-modeset" ? capability::display : capability::compute;
    if (driver::needs_loading(options, needed))
      to_load = {options, needed | (to_load ? to_load->capabilities : 0)};
    if (const auto known = driver::NodeTable{options}.node_at(node.path)) {
      part.missing_nodes.push_back(*known);
      node.type = "c";
      node.major = known->device.major;
      node.minor = known->device.minor;
      return true;
    }
  }
  // DRM numbers are not stable, and a compute job needs none of them.
  if (!node.path.starts_with("/dev/dri/")) return true;
  part.warnings.push_back(
      fmt::format("{} names {}, which is gone, so it is left out; generate the spec again", file,
                  printable(node.path)));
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
    else
      append_new(result, *same_job);
  }
  hooks = std::move(result);
}

// Mends the spec after a driver upgrade. Nodes are not touched, so no GPU is added.
void rediscover_driver(SpecPart& part, driver::Options options, const std::string& file) {
  cdi::Edits& edits = part.edits;
  const auto recorded = recorded_driver(edits);
  if (!recorded) return;
  if (!recorded->root.empty()) options.root = recorded->root;
  const auto loaded = driver::Procfs{options}.driver_version();
  if (!loaded || *loaded == recorded->version) return;

  // Sockets do not depend on the version, so the spec's own stand.
  driver::EditSettings settings{.feature_flags = {"disable-ipc-discoverer"}};
  if (const auto hook = std::ranges::find_if(edits.hooks, is_nvidia_cdi_hook);
      hook != edits.hooks.end())
    settings.hook_program = hook->path;
  const driver::OptionalParts parts{
      .graphics = std::ranges::any_of(edits.mounts, driver::is_loader_configuration,
                                      &cdi::Mount::container_path),
      .forward_compatibility = std::ranges::any_of(edits.hooks, [&](const cdi::Hook& hook) {
        return nvidia_hook_name(hook) == "enable-cuda-compat" &&
               hook.args.back() != "enable-cuda-compat";
      })};
  const cdi::Edits fresh =
      driver::driver_edits(driver::find_installation(options, *loaded), settings, parts);

  std::erase_if(edits.mounts, [&](const cdi::Mount& mount) {
    const bool is_old = cut(mount.host_path, recorded->version).has_value() ||
                        std::ranges::count(fresh.mounts, stem_of(mount), stem_of) > 0;
    if (is_old && std::ranges::count(fresh.mounts, mount.host_path, &cdi::Mount::host_path) == 0)
      part.stale_mount_sources.push_back(mount.host_path);
    return is_old;
  });
  append(edits.mounts, fresh.mounts);
  append(edits.env, fresh.env);
  replace_file_hooks(edits.hooks, fresh.hooks);
  part.warnings.push_back(
      fmt::format("{} was written for driver {}, but {} is loaded, so its driver files "
                  "are rediscovered; generate the spec again",
                  file, recorded->version, *loaded));
}

}  // namespace

std::string recorded_root(const cdi::Registry& registry, const std::string& kind) {
  for (const cdi::SpecFile* file : registry.winning_files(kind))
    if (const auto recorded = recorded_driver(file->spec.edits)) return recorded->root;
  return "";
}

SpecPart reconcile_with_host(const cdi::SpecFile& spec_file, const cdi::Edits& recorded,
                             const driver::Options& options, std::optional<DriverToLoad>& to_load) {
  SpecPart part{recorded};
  cdi::Edits& edits = part.edits;
  const std::string file = printable(spec_file.path);
  const bool is_nvidia = is_nvidia_kind(spec_file.spec.kind);
  with_context("CDI spec " + file, {}, [&] {
    if (is_nvidia) rediscover_driver(part, options, file);
    for (cdi::DeviceNode& node : std::exchange(edits.device_nodes, {})) {
      if (is_nvidia && !describe_missing_node(node, file, options, part, to_load)) continue;
      if (is_nvidia) refresh_major(node, file, part);
      // Applying does this again. Here, a failure can name the file.
      cdi::complete_from_host(node);
      edits.device_nodes.push_back(std::move(node));
    }
    std::erase_if(edits.mounts, [&](const cdi::Mount& mount) {
      if (!needs_source(mount) || exists(mount.host_path)) return false;
      if (!is_nvidia || !is_daemon_socket(mount))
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
