#include "cdi-lib/validate.hpp"

#include <set>

#include "cdi-lib/names.hpp"
#include "common/error.hpp"

namespace nvshim::cdi {
namespace {

constexpr std::size_t max_annotations_size = std::size_t{256} << 10;

template <typename Test>
bool any_edits(const Spec& spec, Test test) {
  return test(spec.edits) || std::ranges::any_of(spec.devices, test, &Device::edits);
}

bool has_mount_type(const Edits& edits) {
  return std::ranges::any_of(edits.mounts, [](const Mount& mount) { return !mount.type.empty(); });
}
bool has_node_host_path(const Edits& edits) {
  return std::ranges::any_of(edits.device_nodes,
                             [](const DeviceNode& node) { return !node.host_path.empty(); });
}
bool has_gids(const Edits& edits) { return !edits.additional_gids.empty(); }
bool has_net_devices(const Edits& edits) { return !edits.net_devices.empty(); }
bool has_rdt(const Edits& edits) { return edits.intel_rdt.has_value(); }
bool has_new_rdt_fields(const Edits& edits) {
  const auto& rdt = edits.intel_rdt;
  return rdt && (!rdt->schemata.empty() || rdt->enable_monitoring);
}
bool has_dropped_rdt_fields(const Edits& edits) {
  return edits.intel_rdt && (edits.intel_rdt->enable_cmt || edits.intel_rdt->enable_mbm);
}
bool has_annotations(const Device& device) { return !device.annotations.empty(); }
bool starts_with_digit(const Device& device) {
  return !device.name.empty() && is_digit(device.name[0]);
}

void require(bool condition, std::string_view problem, std::string_view subject) {
  if (!condition) throw Error{fmt::format("{}: {}", problem, printable(subject))};
}

void validate_env(const Strings& env) {
  for (const std::string& entry : env)
    require(contains(entry, '=') && entry[0] != '=', "env entry is not NAME=VALUE", entry);
}

void validate_node(const DeviceNode& node) {
  if (node.path.empty()) throw Error{"a device node has no path"};
  require(contains(Strings{"", "b", "c", "u", "p"}, node.type),
          "device node type is not b, c, u or p", node.type);
  require(
      node.permissions == "none" || node.permissions.find_first_not_of("rwm") == std::string::npos,
      "device node permissions are not letters of rwm, or none", node.permissions);
}

void validate_hook(const Hook& hook) {
  require(contains(oci::hook_stages, hook.stage),
          "hookName is not prestart, createRuntime, createContainer, startContainer, poststart or "
          "poststop",
          hook.stage);
  require(!hook.path.empty(), "hook has no path", hook.stage);
  validate_env(hook.env);
}

void validate_net_devices(const std::vector<NetDevice>& devices) {
  std::set<std::string_view> host_names;
  std::set<std::string_view> names;
  for (const auto& [host_name, name] : devices) {
    if (host_name.empty() || name.empty())
      throw Error{"a net device needs both hostInterfaceName and name"};
    require(host_names.insert(host_name).second, "hostInterfaceName is repeated", host_name);
    require(names.insert(name).second, "net device name is repeated", name);
  }
}

void validate_edits(const Edits& edits) {
  validate_env(edits.env);
  std::ranges::for_each(edits.device_nodes, validate_node);
  std::ranges::for_each(edits.hooks, validate_hook);
  validate_net_devices(edits.net_devices);
  for (const Mount& mount : edits.mounts) {
    require(!mount.host_path.empty(), "mount has no hostPath", mount.container_path);
    require(!mount.container_path.empty(), "mount has no containerPath", mount.host_path);
  }
  if (edits.intel_rdt) {
    const std::string& id = edits.intel_rdt->clos_id;
    const bool is_file_name =
        id.size() < 4096 && id != "." && id != ".." && id.find_first_of("/\n") == std::string::npos;
    require(id == "/" || is_file_name, "closID is not a file name", id);
  }
}

void validate_annotations(const oci::StringMap& annotations) {
  std::size_t size = 0;
  for (const auto& [key, value] : annotations) {
    require(is_valid_annotation_key(key), "annotation key is not [DNS name/]name", key);
    size += key.size() + value.size();
  }
  if (size > max_annotations_size) throw Error{"annotations are larger than 256 KiB"};
}

void validate_version(const Spec& spec) {
  std::string_view version = spec.version;
  if (version.starts_with('v')) version.remove_prefix(1);
  if (!contains(versions, version))
    throw Error{fmt::format("cdiVersion {} is not a release from {} to {}", printable(spec.version),
                            versions.front(), versions.back())};
  if (const VersionNeed need = needed_version(spec); version < need.version)
    throw Error{fmt::format("cdiVersion {} is too old for {}", version, need.feature),
                Remedy{fmt::format("raise it to {}", need.version)}};
  if (version >= "1.1.0" && any_edits(spec, has_dropped_rdt_fields))
    throw Error{"cdiVersion 1.1.0 has no enableCMT or enableMBM", Remedy{"use enableMonitoring"}};
}

}  // namespace

VersionNeed needed_version(const Spec& spec) {
  const std::string_view kind = spec.kind;
  const auto features = std::to_array<std::pair<bool, VersionNeed>>({
      {any_edits(spec, has_net_devices), {"1.1.0", "netDevices"}},
      {any_edits(spec, has_new_rdt_fields), {"1.1.0", "schemata and enableMonitoring"}},
      {any_edits(spec, has_rdt), {"0.7.0", "intelRdt"}},
      {any_edits(spec, has_gids), {"0.7.0", "additionalGids"}},
      {!spec.annotations.empty() || std::ranges::any_of(spec.devices, has_annotations),
       {"0.6.0", "annotations"}},
      {contains(kind.substr(kind.find('/') + 1), '.'), {"0.6.0", "a dot in the class"}},
      {any_edits(spec, has_node_host_path), {"0.5.0", "a device node's hostPath"}},
      {std::ranges::any_of(spec.devices, starts_with_digit),
       {"0.5.0", "a device name that starts with a digit"}},
      {any_edits(spec, has_mount_type), {"0.4.0", "a mount's type"}},
  });
  for (const auto& [used, need] : features)
    if (used) return need;
  return {versions.front(), "any spec"};
}

void validate(const Spec& spec) {
  require(is_valid_kind(spec.kind), "kind is not vendor/class", spec.kind);
  validate_version(spec);
  validate_annotations(spec.annotations);
  validate_edits(spec.edits);
  if (spec.devices.empty()) throw Error{"there are no devices"};

  std::set<std::string_view> names;
  for (const Device& device : spec.devices)
    with_context("device " + printable(device.name), {}, [&] {
      if (!is_valid_device_name(device.name))
        throw Error{"a name is letters and digits, with _ - . or : between them"};
      if (!names.insert(device.name).second) throw Error{"the name is repeated"};
      if (device.edits.empty()) throw Error{"containerEdits is empty"};
      validate_annotations(device.annotations);
      validate_edits(device.edits);
    });
}

}  // namespace nvshim::cdi
