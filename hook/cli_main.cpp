// nvidia-container-cli, for the programs that call it directly: LXC, enroot and `ctr --gpus`.
#include <fcntl.h>

#include "common/commands.hpp"
#include "common/version.hpp"
#include "driver/prepare.hpp"
#include "hook/cgroup/device_cgroup.hpp"
#include "hook/legacy.hpp"
#include "planner/requirements.hpp"
#include "planner/wishes.hpp"

namespace nvshim::hook {
namespace {

using commands::Arguments;
using commands::print;
using driver::Role;

driver::Host open_host(const Arguments& args, Capabilities capabilities) {
  const driver::Options options{
      .root = args.value("root") == "/" ? "" : args.value("root"),
      .ldcache = args.value("ldcache"),
      .library_search_paths =
          config::load_config(config::default_config_path()).config.library_search_paths,
      .probe_user = args.value("user")};
  if (args.on("load-kmods")) driver::load_driver(options, capabilities);
  return driver::Host{options};
}

driver::Selection select(driver::Host& host, const Arguments& args, const Strings& ids,
                         Capabilities capabilities) {
  driver::Selection selection{
      .capabilities = capabilities,
      .imex_channels = driver::parse_imex_channels(args.list("imex-channel")),
      .mig_config = !args.list("mig-config").empty(),
      .mig_monitor = !args.list("mig-monitor").empty()};
  for (const char* option : {"mig-config", "mig-monitor"})
    for (const std::string& value : args.list(option))
      if (!equals_ignoring_case(value, "all"))
        throw Error{fmt::format("device error: --{} is {}", option, printable(value)),
                    Remedy{"its only value is all"}};
  planner::check_mig_management(selection, ids);
  Strings warnings;
  selection.devices = driver::select_devices(host, ids, warnings);
  for (const std::string& warning : warnings) log::warning(warning);
  return selection;
}

void drop_unwanted_files(planner::HookWork& work, const Arguments& args) {
  std::erase_if(work.files, [&](const planner::HostFile& file) {
    return (file.path.ends_with("persistenced/socket") && args.on("no-persistenced")) ||
           (file.path.ends_with("fabricmanager/socket") && args.on("no-fabricmanager"));
  });
}

int configure(const Arguments& args) {
  const auto pid = parse_integer<pid_t>(args.value("pid", "0"));
  if (args.operands.size() != 1 || !args.operands[0].starts_with('/') || !pid || *pid < 0)
    throw commands::UsageError{
        "input error: configure takes one absolute ROOTFS, and a number for --pid",
        Remedy{"see `nvidia-container-cli configure --help`"}};
  const std::string compat_mode =
      args.on("no-cntlibs") ? "disabled" : args.value("cuda-compat-mode", "mount");
  if (!contains(Strings{"mount", "ldconfig", "hook", "disabled"}, compat_mode))
    throw commands::UsageError{"input error: --cuda-compat-mode is " + printable(compat_mode),
                               Remedy{"use ldconfig, mount or disabled"}};

  Capabilities capabilities = 0;
  for (const std::string& name : capability::names(capability::all))
    if (args.on(name)) capabilities |= capability::parse(name).value_or(0);
  driver::Host host = open_host(args, capabilities);
  const driver::Selection selection = select(host, args, args.list("device"), capabilities);
  planner::check_requirements(args.values("require"), planner::facts_of(host, selection));

  planner::HookWork work = planner::plan_hook_work(
      host, selection,
      {.cgroups = !args.on("no-cgroups"),
       .forward_compatibility = compat_mode == "mount" || compat_mode == "ldconfig"});
  drop_unwanted_files(work, args);
  if (args.on("no-gsp-firmware"))
    std::erase_if(work.files, [](const auto& file) { return file.role == Role::firmware; });
  driver::restrict_creation(work.nodes, {.any = args.on("load-kmods"),
                                         .imex_channels = !args.on("no-create-imex-channels")});
  driver::provide_nodes(work.nodes);
  configure_container(
      {.pid = *pid, .rootfs = args.operands[0], .binds_nodes = !args.on("no-devbind")}, work);
  // Without --pid we are in the container, where getpid() is not what the host's /proc calls us.
  const auto self = parse_integer<pid_t>(read_link(AT_FDCWD, "/proc/self").value_or(""));
  allow_devices({.pid = *pid != 0 ? *pid : self.value_or(0), .wanted = work.device_rules});
  return 0;
}

int list(const Arguments& args) {
  const bool everything =
      std::ranges::none_of(Strings{"device", "libraries", "binaries", "ipcs", "firmwares",
                                   "compat32", "imex-channel", "mig-config", "mig-monitor"},
                           [&](const std::string& option) { return args.has(option); });
  driver::Host host = open_host(args, capability::all);
  const driver::NodeTable table{host.options()};
  driver::Selection selection =
      select(host, args, everything ? Strings{"all"} : args.list("device"),
             capability::display | (table.has_uvm() ? capability::compute : 0));
  if (everything || args.has("device") || args.has("imex-channel") || selection.mig_config ||
      selection.mig_monitor) {
    for (const driver::Node& node : table.nodes_for(selection)) print(node.device.path + "\n");
    for (const std::string& path : driver::proc_paths(host, selection))
      if (path.ends_with("/access")) print(path + "\n");
  }

  planner::HookWork work;
  for (const auto& [role, option] : {std::pair{Role::program, "binaries"},
                                     {Role::library, "libraries"},
                                     {Role::library32, "compat32"},
                                     {Role::socket, "ipcs"},
                                     {Role::firmware, "firmwares"}})
    for (const driver::File& file : host.files())
      if (file.role == role && file.needed_for != 0 && (everything || args.on(option)))
        work.files.push_back(
            {role, "", role == Role::firmware ? file.container_path : file.real_path});
  drop_unwanted_files(work, args);
  for (const planner::HostFile& file : work.files) print(file.path + "\n");
  return 0;
}

int info(const Arguments& args) {
  driver::Host host = open_host(args, 0);
  const driver::NvmlReport& report = host.nvml();
  const bool csv = args.on("csv");
  const auto show = [&](const Strings& names, const Strings& values, bool with_heading) {
    if (csv) return print((with_heading ? join(names, ",") + "\n" : "") + join(values, ",") + "\n");
    for (std::size_t i = 0; i < names.size(); ++i)
      print(fmt::format("{:<16}{}\n", names[i] + ":", values[i]));
  };

  show({"NVRM version", "CUDA version"}, {host.version(), report.cuda_version}, true);
  bool is_first = true;
  for (const driver::Gpu& gpu : report.gpus) {
    if (!gpu.fault.empty()) {
      log::warning(fmt::format("GPU {} cannot be used: {}", gpu.index, gpu.fault));
      continue;
    }
    if (!csv || is_first) print("\n");
    show({"Device Index", "Device Minor", "Model", "Brand", "GPU UUID", "Bus Location",
          "Architecture"},
         {std::to_string(gpu.index), std::to_string(gpu.minor), gpu.model, gpu.brand, gpu.uuid,
          gpu.bus_id, gpu.architecture},
         std::exchange(is_first, false));
  }
  return 0;
}

std::vector<commands::Option> with_device_options(std::vector<commands::Option> options) {
  append(options, {{"device,d", "ID", "GPUs by index, UUID or PCI address, MIG devices, or all"},
                   {"compat32", "", "The 32-bit libraries too"},
                   {"mig-config", "all", "The right to configure MIG"},
                   {"mig-monitor", "all", "The right to monitor MIG"},
                   {"imex-channel", "NUMBER", "An IMEX channel"},
                   {"no-persistenced", "", "Leave out nvidia-persistenced's socket"},
                   {"no-fabricmanager", "", "Leave out the fabric manager's socket"}});
  return options;
}

commands::Command program() {
  return {
      .names = "nvidia-container-cli",
      .summary = "Configure a container for NVIDIA GPUs, and describe this host's driver",
      .example = "nvidia-container-cli info",
      .options = {{"debug,d", "FILE", "Log everything to FILE"},
                  {"load-kmods,k", "", "Load the kernel modules and create missing device nodes"},
                  {"no-pivot,n", "", "Ignored: the root is never changed"},
                  {"user,u", "[USER[:GROUP]]", "Who loads NVML; write --user=USER"},
                  {"root,r", "FOLDER", "Where the driver is installed"},
                  {"ldcache,l", "FILE", "The driver root's ld.so.cache"},
                  {"no-create-imex-channels", "", "Do not create missing IMEX channel nodes"},
                  {"version,V", "", "Print the version"}},
      .subcommands =
          {{.names = "configure",
            .summary = "Give a created container GPUs and driver files",
            .operands = "ROOTFS",
            .example = "nvidia-container-cli -k configure --pid 4242 --device 0 --compute "
                       "--utility /run/c1/rootfs",
            .options = with_device_options(
                {{"pid,p", "PID",
                  "A process of the container; without it, we must be in its mount namespace"},
                 {"require,r", "EXPRESSION", "A requirement, such as cuda>=12.0"},
                 {"ldconfig,l", "FILE", "Ignored: no ldconfig is run"},
                 {"compute,c", "", "CUDA and OpenCL"},
                 {"utility,u", "", "NVML and nvidia-smi"},
                 {"video,v", "", "Video codecs"},
                 {"graphics,g", "", "OpenGL and Vulkan"},
                 {"display,D", "", "X11 displays"},
                 {"ngx,n", "", "NGX"},
                 {"cuda-compat-mode", "MODE", "ldconfig, mount (the same) or disabled"},
                 {"no-cgroups", "", "Leave the device cgroup alone"},
                 {"no-devbind", "", "Do not mount the device nodes"},
                 {"no-gsp-firmware", "", "Leave out the firmware"},
                 {"no-cntlibs", "", "The same as --cuda-compat-mode=disabled"}}),
            .run = configure},
           {.names = "list",
            .summary = "List the driver's nodes and files",
            .example = "nvidia-container-cli list --libraries",
            .options = with_device_options({{"libraries,l", "", "Libraries"},
                                            {"binaries,b", "", "Programs"},
                                            {"ipcs,i", "", "Sockets"},
                                            {"firmwares,f", "", "Firmware"}}),
            .run = list},
           {.names = "info",
            .summary = "Describe the driver and its GPUs",
            .example = "nvidia-container-cli info --csv",
            .options = {{"csv", "", "As comma-separated values"}},
            .run = info}},
      .before_subcommand =
          [](const Arguments& args) {
            log::add_sink({log::Sink::Kind::standard_error, "nvidia-container-cli",
                           log::Format::plain, log::Level::warning});
            log::add_sink({log::Sink::Kind::file, args.value("debug"), log::Format::text});
            if (args.has("debug")) log::set_level(log::Level::debug);
          },
      .version = "cli-version: " NVSHIM_VERSION "\nlib-version: " NVSHIM_VERSION
                 "\nimplementation: nvshim\n"};
}

}  // namespace
}  // namespace nvshim::hook

int main(int argc, char** argv) {
  return nvshim::commands::run_main(nvshim::hook::program(), argc, argv);
}
