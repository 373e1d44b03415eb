// The kernel module, its libraries, its nodes and its GPUs.
#include <fcntl.h>

#include "cdi-lib/apply.hpp"
#include "common/files.hpp"
#include "ctk/doctor/check.hpp"
#include "driver/companions.hpp"
#include "driver/nvml/selection.hpp"
#include "driver/prepare.hpp"
#include "hook/selinux.hpp"

namespace nvshim::ctk::doctor {
namespace {

constexpr const char* needs_module = "the nvidia module is not loaded";

bool is_loaded(const Context& context) {
  return driver::Procfs{context.options}.driver_version().has_value();
}

ShellLine modprobe(const driver::Options& options, const std::string& module) {
  const std::string root = options.on_host("/");
  return ShellLine{root == "/" ? Strings{"modprobe", module}
                               : Strings{"chroot", root, "modprobe", module}};
}

Findings check_module(Context& context) {
  if (driver::PlatformHost* platform = context.platform())
    return skipped(platform->kind() == driver::HostKind::wsl
                       ? "this is WSL2, whose driver is that of Windows"
                       : "this is a Tegra board, whose driver the CSV files describe");
  const auto version = driver::Procfs{context.options}.driver_version();
  if (!version)
    return {{Status::error,
             fmt::format("driver not loaded: {}/version names no driver", driver::proc_folder),
             modprobe(context.options, "nvidia")}};
  if (driver::NodeTable{context.options}.has_uvm())
    return ok(fmt::format("driver {} is loaded", printable(*version)));
  const bool on_demand = context.config().load_kmods;
  return {
      {error_if(!on_demand),
       fmt::format("CUDA needs the nvidia-uvm module, which is not loaded; {}",
                   on_demand ? "the runtime loads it when it runs as root" : "load-kmods is off"),
       modprobe(context.options, "nvidia-uvm")}};
}

Findings check_platform_files(driver::PlatformHost& platform) {
  const driver::PlatformFiles& files = platform.files();
  if (platform.kind() == driver::HostKind::wsl)
    return ok(fmt::format("{} driver files go with the driver store {}", files.mounts.size(),
                          printable(files.release)));
  if (std::ranges::none_of(files.mounts, [](const cdi::Mount& mount) {
        return base_name(mount.container_path).starts_with("libcuda.so");
      }))
    return {{Status::error, "the CSV files lead to no libcuda",
             advice("install JetPack's nvidia-l4t-cuda, or correct the CSV files")}};
  return ok(fmt::format("the CSV files lead to {} driver files", files.mounts.size()));
}

Findings check_platform_nodes(driver::PlatformHost& platform) {
  if (result_of([&] { return platform.files(); }).fault)
    return skipped("there is no usable driver to check");
  Strings warnings;
  std::set<std::string> paths;
  for (const driver::PlatformGpu& one : select_platform_gpus(platform.driver(), "all", warnings))
    for (const cdi::DeviceNode& node : one.edits.device_nodes) paths.insert(node.path);
  if (!warnings.empty()) return {{Status::error, warnings[0], advice("look in dmesg")}};
  return ok(fmt::format("the GPUs have {}", summarize({paths.begin(), paths.end()}, 3)));
}

// A container can start without NVML on these hosts.
Findings check_platform_gpus(driver::PlatformHost& platform, bool trusts_saved_nvml) {
  if (result_of([&] { return platform.files(); }).value.nvml_library.empty())
    return skipped("there is no NVML to ask");
  const Result<driver::NvmlReport> report =
      trusts_saved_nvml ? platform.nvml() : result_of([&] { return platform.live_nvml(); });
  if (report.fault) return {finding_of(*report.fault, Status::warning)};
  Findings findings;
  for (const driver::Gpu& gpu : report.value.gpus)
    if (!gpu.fault.empty())
      findings.push_back({Status::error, driver::describe_fault(gpu),
                          advice("check `nvidia-smi` on the host, and reboot")});
  return or_ok(findings, fmt::format("NVML reports {} healthy", report.value.gpus.size()));
}

Findings check_libraries(Context& context) {
  if (context.platform()) return check_platform_files(*context.platform());
  if (!is_loaded(context)) return skipped(needs_module);
  const driver::Host& host = context.host.emplace(context.options, context.kernel);
  return ok(fmt::format("{} driver files match the module", host.installation().files.size()));
}

Findings check_nodes(Context& context) {
  if (context.platform()) return check_platform_nodes(*context.platform());
  if (!is_loaded(context)) return skipped(needs_module);
  driver::Nodes nodes = driver::NodeTable{context.options}.device_and_control_nodes(context.kernel);
  driver::restrict_creation(nodes, {.any = context.config().load_kmods});
  Findings findings;
  for (const driver::Node& node : nodes) {
    if (driver::is_in_place(node)) continue;
    const std::string& path = node.device.path_on_host();
    findings.push_back(
        {error_if(!node.creatable && !node.is_optional()),
         fmt::format("{} {}; {}", printable(path),
                     exists(path) ? "has the wrong numbers" : "is missing",
                     node.creatable ? "the runtime creates it as root, but rootless containers and "
                                      "an engine's own CDI need it first"
                                    : "the configuration does not let the runtime create it"),
         driver::mknod_command(node.device)});
  }
  return or_ok(findings, fmt::format("{} device nodes are in place", nodes.size()));
}

Findings check_dev_char(Context& context) {
  if (context.platform()) return skipped("the links are checked only on an ordinary host");
  if (!is_loaded(context)) return skipped(needs_module);
  Strings unlinked;
  for (const std::string& path : driver::gpu_driver_nodes(context.options)) {
    const auto node = cdi::inspect_host_node(context.options.node_on_host(path));
    if (node && !driver::has_dev_char_link(*node)) unlinked.push_back(printable(path));
  }
  if (unlinked.empty()) return ok("every node has its link in /dev/char");
  Strings command{"nvidia-ctk", "system", "create-dev-char-symlinks"};
  if (!context.options.root.empty()) command.push_back("--driver-root=" + context.options.root);
  return {{Status::warning,
           fmt::format(
               "/dev/char has no link to {}, so a container can lose its GPU when systemd reloads",
               summarize(unlinked, 3)),
           ShellLine{command}}};
}

namespace selinux = hook::selinux;

struct DeniedFile {
  std::string description;
  Fd file;
};

// Returns the first of `paths` that SELinux keeps from an ordinary container.
std::optional<DeniedFile> first_denied(const Strings& paths, selinux::Use use) {
  for (const std::string& path : paths) {
    Fd file{::open(path.c_str(), O_PATH | O_CLOEXEC)};
    if (!file) continue;
    // container-selinux gives this type to every container that is not privileged.
    const auto is_denied = selinux::denies("system_u:system_r:container_t:s0", file, use);
    if (!is_denied) throw Error{"the kernel does not say what SELinux allows container_t"};
    if (*is_denied)
      return DeniedFile{fmt::format("{}, which has the label {}", printable(path),
                                    printable(selinux::label_of(file))),
                        std::move(file)};
  }
  return std::nullopt;
}

Findings check_selinux(Context& context) try {
  if (selinux::state() != selinux::State::enforcing) return ok("SELinux is not enforcing");
  if (!context.host) return skipped("there is no usable driver to check");
  Strings nodes;
  for (const std::string& path : driver::gpu_driver_nodes(context.options))
    nodes.push_back(context.options.node_on_host(path));
  Strings libraries;
  for (const driver::File& file : context.host->installation().files)
    if (file.role == driver::Role::library) libraries.push_back(file.host_path);

  Findings findings;
  if (const auto node = first_denied(nodes, selinux::Use::device))
    findings.push_back(
        {Status::warning,
         fmt::format("SELinux does not let containers open {}, so those that get the host's own "
                     "nodes fail with Insufficient Permissions: rootless ones, those in a user "
                     "namespace, and those of nvidia-container-cli",
                     node->description),
         selinux::command_to_allow(node->file)});
  if (const auto library = first_denied(libraries, selinux::Use::library))
    findings.push_back(
        {Status::warning,
         fmt::format("SELinux lets only privileged containers load {}", library->description),
         advice("give the driver's libraries the type lib_t, with restorecon or chcon")});
  return or_ok(findings, "SELinux lets containers use the driver's nodes and libraries");
} catch (const Error& error) {
  return skipped(error.cause());
}

Findings check_gpus(Context& context) {
  if (context.platform())
    return check_platform_gpus(*context.platform(), context.trusts_saved_nvml);
  if (!context.host) return skipped("there is no usable driver to ask");
  if (driver::NodeTable{context.options}.missing_node_of_nvml(context.kernel))
    return skipped("asking NVML would create the missing nodes");

  // The cache would hide a GPU that has failed since.
  const driver::NvmlReport& report = context.trusts_saved_nvml && context.host->has_cached_nvml()
                                         ? context.host->nvml()
                                         : context.host->live_nvml();
  if (report.gpus.empty())
    return {
        {Status::error, "the driver has no GPU", advice("dmesg says why the module took none")}};
  Findings findings;
  for (const driver::Gpu& gpu : report.gpus) {
    const ShellLine reset{{"nvidia-smi", "--gpu-reset", "-i", std::to_string(gpu.index)}};
    const ShellLine remedy =
        advice("look for Xid errors in dmesg, then run " + reset.in_backticks() + " or reboot");
    if (!gpu.fault.empty())
      findings.push_back({Status::error, driver::describe_fault(gpu), remedy});
    if (!gpu.mig_fault.empty())
      findings.push_back({Status::error, driver::describe_mig_fault(gpu), remedy});
  }
  if (const Strings hidden = context.host->hidden_gpus(); !hidden.empty())
    findings.push_back({Status::warning,
                        fmt::format("the kernel lists {}, which NVML hides", summarize(hidden)),
                        advice("check whether it is drained, or denied to this process's cgroup")});
  return or_ok(findings, fmt::format("NVML reports {} healthy", report.gpus.size()));
}

}  // namespace

std::vector<Check> driver_checks() {
  return {{"driver.module", check_module},   {"driver.libraries", check_libraries},
          {"driver.nodes", check_nodes},     {"driver.dev-char", check_dev_char},
          {"driver.selinux", check_selinux}, {"driver.gpus", check_gpus}};
}

}  // namespace nvshim::ctk::doctor
