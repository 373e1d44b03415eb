#include "survey/reused_bundle.hpp"

#include "cdi-lib/apply.hpp"
#include "driver/nvml/selection.hpp"
#include "driver/wsl/wsl.hpp"
#include "planner/nvidia.hpp"
#include "survey/driver_store.hpp"
#include "survey/moved_gpus.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

constexpr std::string_view start_afresh =
    "create the container again, from a fresh config.json and an up-to-date CDI spec";

// Returns what our runtime has recorded, as pairs such as "2=GPU-1234".
Strings recorded_gpus(const Container& container) {
  const auto annotation = container.annotations.find(gpu_record_annotation);
  Strings pairs = annotation == container.annotations.end()
                      ? Strings{}
                      : split_limited_list(annotation->second, gpu_record_annotation);
  for (const oci::Hook& hook : container.hooks)
    for (const std::string& variable : hook.env)
      if (variable.starts_with(gpu_record_prefix) && is_nvidia_cdi_hook(hook))
        append(pairs, split_list(variable.substr(gpu_record_prefix.size())));
  return pairs;
}

void check_gpu(unsigned minor, const std::string& uuid, const HostNow& host) {
  driver::KernelGpus& kernel = host.kernel;
  if (!kernel.with_minor(minor)) kernel.ask_again();
  const driver::ProcGpu* listed = kernel.with_minor(minor);
  if (!listed && !kernel.silent().empty())
    throw Error{
        fmt::format("device error: {} cannot be used: {}", printable(uuid), driver::silent_fault),
        Remedy{"look for Xid errors in dmesg, and reset the GPU"}};
  // The kernel learns a UUID only when the GPU is first opened.
  if (!listed || !(listed->uuid.empty() ? host.ask_nvml(uuid).gpu.minor == minor
                                        : equals_ignoring_case(listed->uuid, uuid)))
    throw Error{fmt::format("device error: /dev/nvidia{} is no longer {}", minor, printable(uuid))};
}

void check_gpus(const Strings& recorded, const Container& container, const HostNow& host) {
  if (recorded.empty() || host.kernel.count() == 0) return;
  std::set<std::string> given;
  for (const oci::Device& device : container.devices) given.insert(device.path);
  for (const std::string& pair : recorded) {
    const auto [key, id] = cut(pair, "=").value_or(std::pair{"", ""});
    if (const auto minor = parse_integer<unsigned>(key);
        minor && given.contains(fmt::format("/dev/nvidia{}", *minor)))
      check_gpu(*minor, std::string{id}, host);
    if (key != "mig" || !driver::is_mig_id(id)) continue;
    for (const driver::Node& node :
         driver::NodeTable{host.options}.device_nodes(host.ask_nvml(std::string{id})))
      if (!given.contains(node.device.path))
        throw Error{
            fmt::format("device error: the MIG device {} now has other nodes", printable(id))};
  }
}

// A link such as ../card1::/dev/dri/by-path/pci-0000:07:00.0-card says whose node that was.
void check_drm_link(std::string_view link) {
  const auto [target, place] = cut(link, "::/dev/dri/by-path/pci-").value();
  const std::string bus_id = base_name(place.substr(0, place.rfind('-')));
  const std::string folder = driver::pci_folder(bus_id);
  if (exists(folder) && !exists(join_path(folder + "/drm", base_name(target))))
    throw Error{fmt::format("device error: {} no longer belongs to the GPU at {}",
                            printable("/dev/dri/" + base_name(target)), printable(bus_id))};
}

void renumber(BundleDrift& drift, const oci::Device& device, std::int64_t major,
              std::int64_t minor) {
  drift.corrections.device_nodes.push_back({.path = device.path,
                                            .type = "c",
                                            .major = major,
                                            .minor = minor,
                                            .file_mode = device.file_mode,
                                            .uid = device.uid,
                                            .gid = device.gid});
  for (const char* access : {"rw", "rwm"})
    drift.stale_device_rules.push_back({true, "c", device.major, device.minor, access});
}

void correct_wsl_node(BundleDrift& drift, const Container& container, const HostNow& host) {
  const auto given = std::ranges::find(container.devices, driver::wsl_node, &oci::Device::path);
  if (given == container.devices.end()) return;
  const auto live = cdi::inspect_host_node(host.options.node_on_host(given->path));
  if (!live || (live->major == given->major && live->minor == given->minor)) return;
  drift.warnings.push_back(
      fmt::format("{} gives {} the numbers {}:{}, but it now has {}:{}, which are used",
                  printable(container.spec_path), given->path, given->major, given->minor,
                  live->major, live->minor));
  renumber(drift, *given, live->major, live->minor);
}

void correct_majors(BundleDrift& drift, const Container& container, const HostNow& host) {
  const driver::Procfs procfs{host.options};
  const driver::Numbers majors = procfs.majors();
  for (const oci::Device& device : container.devices) {
    const std::string_view module = driver::module_of_dynamic_node(device.path);
    if (module.empty() || device.type != "c") continue;
    const auto current = majors.find(module);
    if (current == majors.end()) {
      if (module == "nvidia-uvm" && procfs.driver_version())
        host.load_if_needed(host.options, capability::compute);
      for (const auto& [owner, major] : majors)
        if (major == device.major)
          throw Error{fmt::format("device error: {} has the major {}, which is now that of {}",
                                  printable(device.path), major, printable(owner)),
                      Remedy{fmt::format("load the module of {}", module)}};
    } else if (current->second != device.major) {
      drift.warnings.push_back(fmt::format(
          "{} gives {} the major {}, but it now has {}, which is used",
          printable(container.spec_path), printable(device.path), device.major, current->second));
      renumber(drift, device, current->second, device.minor);
    }
  }
}

// Returns what is wrong with the first of the driver's libraries that no longer fits, or "".
std::string find_outdated_library(const Container& container, const driver::Options& options) {
  const std::string loaded = driver::Procfs{options}.driver_version().value_or("");
  // Beside the driver's own libraries, a user may mount one of any version.
  const bool has_loaded =
      loaded.empty() || std::ranges::count(container.mounts, loaded, [](const oci::Mount& mount) {
                          return driver_version_in(mount.source);
                        }) > 0;
  for (const oci::Mount& mount : container.mounts) {
    if (!mount.source.starts_with('/') ||
        !driver::is_named_like_driver_library(base_name(mount.source)))
      continue;
    const std::string version = driver_version_in(mount.source);
    if (!exists(mount.source))
      return fmt::format("the container was given {}, which no longer exists",
                         printable(mount.source));
    if (!version.empty() && !has_loaded)
      return fmt::format("the container was given {}, but driver {} is loaded",
                         printable(mount.source), loaded);
  }
  return "";
}

// Edits that another program wrote are left for the low-level runtime to judge, with a warning.
void check_files(BundleDrift& drift, const Container& container, const HostNow& host,
                 bool are_ours) {
  if (const std::string fault = find_outdated_library(container, host.options); !fault.empty()) {
    if (are_ours) throw Error{fault};
    drift.warnings.push_back(fmt::format("{}: {}; the driver has changed, so {}",
                                         printable(container.spec_path), fault, start_afresh));
  }
  for (const oci::Mount& mount : container.mounts)
    if (are_ours && is_daemon_socket(mount.source) && !exists(mount.source)) {
      drift.warnings.push_back(fmt::format("{} mounts {}, which is gone, so it is left out",
                                           printable(container.spec_path),
                                           printable(mount.source)));
      drift.stale_mount_sources.push_back(mount.source);
    }
}

}  // namespace

bool has_injected_edits(const Container& container) {
  return is_injected(container) || container.annotations.contains(gpu_record_annotation) ||
         std::ranges::any_of(container.hooks, is_nvidia_cdi_hook);
}

BundleDrift find_drift(const Ask& ask, const HostNow& host) {
  const Container& container = ask.container;
  BundleDrift drift;
  with_context(printable(container.spec_path), {std::string{start_afresh}}, [&] {
    const Strings recorded = recorded_gpus(container);
    drift.is_our_edit = !recorded.empty();
    check_gpus(recorded, container, host);
    for (const oci::Hook& hook : container.hooks)
      for (const std::string& link : drm_links_of(hook)) check_drm_link(link);
    correct_majors(drift, container, host);
    correct_wsl_node(drift, container, host);
    // A request that is applied again brings the driver's files up to date.
    if (ask.requests.empty() && !follow_driver_store(drift, container, host))
      check_files(drift, container, host, !recorded.empty());
  });
  return drift;
}

}  // namespace nvshim::survey
