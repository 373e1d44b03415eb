#include "planner/wishes.hpp"

#include "planner/requests.hpp"

namespace nvshim::planner {
namespace {

Capabilities supported_capabilities(const Config& config) {
  Capabilities supported = 0;
  for (const std::string& name : split_list(config.supported_driver_capabilities))
    supported |= capability::parse(name).value_or(0);
  return supported;
}

}  // namespace

Capabilities capabilities_of(const Container& container, const Config& config, bool strict) {
  constexpr std::string_view variable = "NVIDIA_DRIVER_CAPABILITIES";
  const Capabilities supported = supported_capabilities(config);
  const Strings names = split_list(container.variable(variable));
  if (contains(names, "all") || (!container.env.contains(variable) && container.is_legacy_image()))
    return supported;
  if (names.empty()) return (capability::utility | capability::compute) & supported;

  Capabilities granted = 0;
  bool all_supported = true;
  for (const std::string& name : names) {
    const Capabilities bit = capability::parse(name).value_or(0) & supported;
    all_supported = all_supported && bit != 0;
    granted |= bit;
  }
  if (all_supported || !strict) return granted;
  throw Error{fmt::format("unsupported capabilities found in '{:.200}' (allowed '{}')",
                          join(names, ","), join(capability::names(granted), ",")),
              Remedy{fmt::format("set {} to all, or to some of {}", variable,
                                 join(capability::names(supported), ","))}};
}

std::vector<unsigned> imex_channels_of(const Container& container, const Config& config,
                                       Notes& notes) {
  if (config.ignore_imex_channel_requests) {
    notes.info("IMEX channels are not given, because ignore-imex-channel-requests is true");
    return {};
  }
  Strings ids;
  for (const std::string& marker : config.accept_volume_mounts ? markers_of(container) : Strings{})
    if (marker.starts_with("imex/")) ids.push_back(marker.substr(5));
  if (!ids.empty()) return driver::parse_imex_channels(ids);

  ids = split_list(container.variable("NVIDIA_IMEX_CHANNELS"));
  if (ids.empty() || container.privileged || config.accept_envvar_when_unprivileged)
    return driver::parse_imex_channels(ids);
  notes.warning(
      "ignoring NVIDIA_IMEX_CHANNELS: the container is unprivileged, and "
      "accept-nvidia-visible-devices-envvar-when-unprivileged is false");
  return {};
}

bool manages_mig(const Container& container, std::string_view what) {
  const std::string name = fmt::format("MIG_{}_DEVICES", what);
  const std::string_view value = trim(container.variable("NVIDIA_" + name));
  if (value.empty()) return false;
  if (!container.privileged)
    throw Error{fmt::format("cannot set {} in non privileged container", name),
                Remedy{fmt::format("give it CAP_SYS_ADMIN, or unset NVIDIA_{}", name)}};
  if (!equals_ignoring_case(value, "all"))
    throw Error{fmt::format("device error: NVIDIA_{} is {}", name, printable(value)),
                Remedy{"its only value is all"}};
  return true;
}

void check_mig_management(const driver::Selection& selection, const Strings& ids) {
  if (!selection.mig_config && !selection.mig_monitor) return;
  if (const auto named = std::ranges::find_if(ids, driver::is_mig_id); named != ids.end())
    throw Error{fmt::format("device error: the MIG device {} cannot be combined with MIG config or "
                            "monitor",
                            printable(*named)),
                Remedy{"ask for its whole GPU"}};
}

}  // namespace nvshim::planner
