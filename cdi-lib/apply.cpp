#include "cdi-lib/apply.hpp"

#include <sys/stat.h>
#include <sys/sysmacros.h>

#include <map>

#include "common/error.hpp"

namespace nvshim::cdi {
namespace {

std::optional<std::uint32_t> unless_root(std::uint32_t id) {
  return id == 0 ? std::nullopt : std::optional{id};
}

void apply_nodes(const std::vector<DeviceNode>& nodes, oci::Spec& spec) {
  if (nodes.empty()) return;
  const oci::User user = spec.user();
  std::map<std::string, oci::Device> present;
  for (const oci::Device& device : spec.devices()) present[device.path] = device;
  std::map<std::string_view, const DeviceNode*> last_for_path;
  for (const DeviceNode& node : nodes) last_for_path[node.path] = &node;

  std::vector<oci::Device> devices;
  std::vector<oci::DeviceRule> rules;
  for (const DeviceNode& written : nodes) {
    // A node that a later one replaces gets no rule: the container will not have it.
    if (last_for_path[written.path] != &written) continue;
    DeviceNode node = complete_from_host(written);
    // Older engines do not copy the host's mode. Their entry is the same device all the same.
    if (const auto old = present.find(node.path); old != present.end() && !written.file_mode &&
                                                  old->second.major == node.major &&
                                                  old->second.minor == node.minor)
      node.file_mode = old->second.file_mode;
    devices.push_back({node.path, node.type, node.major, node.minor, node.file_mode,
                       node.uid ? node.uid : unless_root(user.uid),
                       node.gid ? node.gid : unless_root(user.gid)});
    if (const auto rule = device_rule(node)) rules.push_back(*rule);
  }
  spec.put_devices(devices);
  spec.add_device_rules(rules);
}

}  // namespace

void Edits::append(const Edits& later) {
  nvshim::append(env, later.env);
  nvshim::append(device_nodes, later.device_nodes);
  nvshim::append(net_devices, later.net_devices);
  nvshim::append(mounts, later.mounts);
  nvshim::append(hooks, later.hooks);
  nvshim::append(additional_gids, later.additional_gids);
  if (later.intel_rdt) intel_rdt = later.intel_rdt;
}

std::optional<DeviceNode> inspect_host_node(const std::string& path) {
  struct stat status {};
  if (::lstat(path.c_str(), &status) < 0) return std::nullopt;
  const mode_t mode = status.st_mode;
  const char* type = S_ISCHR(mode) ? "c" : S_ISBLK(mode) ? "b" : S_ISFIFO(mode) ? "p" : nullptr;
  if (!type) return std::nullopt;
  return DeviceNode{.path = path,
                    .type = type,
                    .major = major(status.st_rdev),
                    .minor = minor(status.st_rdev),
                    .file_mode = mode & 07777,
                    .uid = status.st_uid,
                    .gid = status.st_gid};
}

DeviceNode complete_from_host(DeviceNode node) {
  const bool is_fully_specified = !node.type.empty() && (node.major != 0 || node.type == "p");
  if (is_fully_specified && node.file_mode) return node;

  const std::optional<DeviceNode> host = inspect_host_node(node.path_on_host());
  if (host && !node.file_mode) node.file_mode = host->file_mode;
  if (is_fully_specified) return node;

  if (!host)
    throw Error{fmt::format("the host has no device node {}", printable(node.path_on_host())),
                Remedy{"load its driver and create the node, or generate the spec again"}};
  // "u" is mknod's other name for a character device.
  if (!node.type.empty() && (node.type == "u" ? "c" : node.type) != host->type)
    throw Error{fmt::format("the host's device node {} has type {}, not {}",
                            printable(node.path_on_host()), host->type, node.type),
                Remedy{"correct the spec, or generate it again"}};
  node.type = host->type;
  if (node.major == 0) {
    node.major = host->major;
    node.minor = host->minor;
  }
  return node;
}

std::optional<oci::DeviceRule> device_rule(const DeviceNode& node) {
  // "none" gets no rule, because runc refuses a rule with no access.
  if ((node.type != "b" && node.type != "c") || node.permissions == "none") return std::nullopt;
  return oci::DeviceRule{true, node.type, node.major, node.minor,
                         node.permissions.empty() ? "rwm" : node.permissions};
}

void apply(const Edits& edits, oci::Spec& spec) {
  if (edits.empty()) return;
  spec.set_env(edits.env);
  apply_nodes(edits.device_nodes, spec);

  oci::StringMap net_devices;
  for (const auto& [host_name, name] : edits.net_devices) net_devices[host_name] = name;
  for (const auto& [host_name, name] : net_devices) spec.set_net_device(host_name, name);

  std::vector<oci::Mount> mounts;
  mounts.reserve(edits.mounts.size());
  for (const Mount& mount : edits.mounts)
    mounts.push_back({mount.container_path, mount.type, mount.host_path, mount.options});
  spec.put_mounts(mounts);

  spec.add_hooks(edits.hooks);
  if (edits.intel_rdt) spec.set_intel_rdt(*edits.intel_rdt);

  std::vector<std::uint32_t> gids = edits.additional_gids;
  std::erase(gids, 0);
  spec.add_gids(gids);
}

}  // namespace nvshim::cdi
