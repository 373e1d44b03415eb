#include "planner/exclusion.hpp"

namespace nvshim::planner {
namespace {

using driver::ExcludedGpu;

std::string exclusion_rule(const ExcludedGpu& excluded) {
  const std::string& uuid = excluded.gpu.uuid;
  return fmt::format("GPU {}{} is excluded: exclude-gpus lists {}", excluded.index,
                     uuid.empty() ? "" : " (" + uuid + ")", excluded.id);
}

Error refusal_for(const Request& request, const std::string& cause) {
  return Error{fmt::format("device error: {}: {}", printable(request.id), cause),
               Remedy{"ask for another GPU, or take it out of exclude-gpus"}};
}

bool would_give(const Resolution& resolution, const ExcludedGpu& excluded) {
  for (const LiveDevice& live : resolution.devices)
    if (live.device.gpu.minor == excluded.gpu.minor) return true;
  for (const driver::PlatformGpu& one : resolution.platform_gpus)
    if (one.gpu.index == excluded.index) return true;
  for (const auto& part : resolution.spec_parts)
    for (const cdi::DeviceNode& node : part->edits.device_nodes)
      if (excluded.owns(node)) return true;
  // A spec that was generated since has no such name.
  const auto& [kind, device] = resolution.request.name;
  return (resolution.fault || resolution.answer == Resolution::Answer::none) &&
         is_nvidia_kind(kind) && kind.ends_with("/gpu") && excluded.is_named(device);
}

}  // namespace

void apply_exclusions(std::vector<Resolution>& resolutions, const Survey& survey, Notes& notes) {
  for (Resolution& resolution : resolutions) {
    Strings rules;
    for (const ExcludedGpu& excluded : survey.excluded.or_throw()) {
      if (!would_give(resolution, excluded)) continue;
      if (!equals_ignoring_case(resolution.request.name.device, "all"))
        throw refusal_for(resolution.request, exclusion_rule(excluded));
      rules.push_back(exclusion_rule(excluded));
      notes.info(rules.back() + ", so `all` leaves it out");
      std::erase_if(resolution.devices, [&](const LiveDevice& live) {
        return live.device.gpu.minor == excluded.gpu.minor;
      });
      std::erase_if(resolution.platform_gpus, [&](const driver::PlatformGpu& one) {
        return one.gpu.index == excluded.index;
      });
      if (resolution.node_paths)
        for (const std::string& path : excluded.node_paths) resolution.node_paths->erase(path);
    }
    if (!rules.empty() && resolution.node_paths &&
        std::ranges::none_of(*resolution.node_paths, is_gpu_node))
      throw refusal_for(resolution.request, "no GPU is left: " + join(rules, "; "));
  }
}

void check_injected_gpus(const Container& container, const Survey& survey, Notes& notes) {
  // A privileged container has every node, whatever it was given.
  if (container.privileged) return;
  for (const ExcludedGpu& excluded : survey.excluded.value)
    for (const oci::Device& node : container.devices) {
      if (node.major != driver::fixed_major || node.minor != excluded.gpu.minor) continue;
      const std::string cause =
          fmt::format("{} has {} already, and {}", printable(container.spec_path),
                      printable(node.path), exclusion_rule(excluded));
      if (survey.drift.is_our_edit)
        throw Error{"device error: " + cause,
                    Remedy{"create the container again, from a fresh config.json"}};
      notes.warning(cause + "; what the engine has put there stays");
    }
}

}  // namespace nvshim::planner
