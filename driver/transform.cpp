#include "driver/transform.hpp"

#include "cdi-lib/validate.hpp"
#include "common/paths.hpp"

namespace nvshim::driver {
namespace {

struct Move {
  std::string from;
  std::string to;

  // Whole names are compared: /run/driver is no root of /run/drivers.
  std::string operator()(const std::string& path) const {
    if (path == from) return to;
    const std::string prefix = join_path(from, "");
    return path.starts_with(prefix) ? join_path(to, path.substr(prefix.size())) : path;
  }
};

void transform_hook(cdi::Hook& hook, const Move& move, Side side) {
  // A startContainer hook runs inside. A createContainer hook is the host's, and is told inside
  // paths.
  const bool runs_inside = hook.stage == "startContainer";
  const bool speaks_of_inside = runs_inside || hook.stage == "createContainer";
  if (runs_inside == (side == Side::container)) hook.path = move(hook.path);
  if (speaks_of_inside != (side == Side::container)) return;
  for (std::string& argument : hook.args) {
    const auto link = cut(argument, "::");
    argument = link ? move(std::string{link->first}) + "::" + move(std::string{link->second})
                    : move(argument);
  }
}

void transform_edits(cdi::Edits& edits, const Move& move, Side side) {
  for (cdi::DeviceNode& node : edits.device_nodes) {
    node.host_path = node.path_on_host();
    std::string& path = side == Side::host ? node.host_path : node.path;
    path = move(path);
    if (node.host_path == node.path) node.host_path.clear();
  }
  for (cdi::Mount& mount : edits.mounts) {
    std::string& path = side == Side::host ? mount.host_path : mount.container_path;
    path = move(path);
  }
  for (cdi::Hook& hook : edits.hooks) transform_hook(hook, move, side);
}

}  // namespace

void transform_root(cdi::Spec& spec, const std::string& from, const std::string& to, Side side) {
  const Move move{clean_path(join_path("/", from)), clean_path(join_path("/", to))};
  transform_edits(spec.edits, move, side);
  for (cdi::Device& device : spec.devices) transform_edits(device.edits, move, side);
  // A node may have gained a hostPath.
  if (spec.version.starts_with('v')) spec.version.erase(0, 1);
  spec.version = std::max(spec.version, std::string{cdi::needed_version(spec).version});
}

}  // namespace nvshim::driver
