// Finding the driver's programs, firmware, sockets and graphics configuration.
#include "driver/driver_files.hpp"

#include <sys/utsname.h>

#include <array>

#include "common/process.hpp"
#include "driver/platform.hpp"

namespace nvshim::driver {
namespace {

using namespace capability;

struct Wanted {
  std::string_view name;
  Capabilities needed_for;
};

constexpr auto programs = std::to_array<Wanted>({
    {"nvidia-smi", utility},
    {"nvidia-debugdump", utility},
    {"nvidia-persistenced", utility},
    {"nv-fabricmanager", utility},
    {"nvidia-cuda-mps-control", compute},
    {"nvidia-cuda-mps-server", compute},
    {"nvidia-imex", 0},
    {"nvidia-imex-ctl", 0},
});

constexpr auto sockets = std::to_array<Wanted>({
    {"nvidia-persistenced/socket", utility},
    {"nvidia-fabricmanager/socket", utility},
});

// Each is looked for under /etc and the data folders, and goes where containers' loaders look.
struct Configuration {
  std::string_view container_folder;
  std::string_view name;
};

constexpr auto configurations = std::to_array<Configuration>({
    {"/usr/share", "glvnd/egl_vendor.d/10_nvidia.json"},
    {"/usr/share", "egl/egl_external_platform.d/09_nvidia_wayland2.json"},
    {"/usr/share", "egl/egl_external_platform.d/10_nvidia_wayland.json"},
    {"/usr/share", "egl/egl_external_platform.d/15_nvidia_gbm.json"},
    {"/usr/share", "egl/egl_external_platform.d/20_nvidia_xcb.json"},
    {"/usr/share", "egl/egl_external_platform.d/20_nvidia_xlib.json"},
    {"/usr/share", "nvidia/nvoptix.bin"},
    {"/usr/share", "X11/xorg.conf.d/10-nvidia.conf"},
    {"/usr/share", "X11/xorg.conf.d/nvidia-drm-outputclass.conf"},
    {"/etc", "OpenCL/vendors/nvidia.icd"},
    {"/etc", "vulkan/icd.d/nvidia_icd.json"},
    {"/etc", "vulkan/icd.d/nvidia_layers.json"},
    {"/etc", "vulkan/implicit_layer.d/nvidia_layers.json"},
});

// The kernel searches the folders in this order.
Strings firmware_folders() {
  Strings folders;
  const std::string custom{
      trim(read_file_if_present("/sys/module/firmware_class/parameters/path", 4096).value_or(""))};
  if (!custom.empty()) folders.push_back(custom);
  utsname kernel{};
  ::uname(&kernel);
  for (const char* folder : {"/lib/firmware/updates", "/lib/firmware"})
    append(folders, {join_path(folder, kernel.release), folder});
  return folders;
}

Strings configuration_folders(const Options& options) {
  Strings folders = options.config_search_paths;
  folders.emplace_back("/etc");
  append(folders, split_list(environment_variable("XDG_DATA_DIRS"), ':'));
  // NixOS keeps share/ beside the driver's lib/.
  for (const std::string& libraries : options.library_search_paths)
    folders.push_back(join_path(parent_path(libraries), "share"));
  append(folders, {"/usr/local/share", "/usr/share"});
  return folders;
}

Strings x_module_folders(const Files& libraries, std::string_view type) {
  Strings folders;
  if (const File* libcuda = find_library(libraries, "libcuda.so."))
    folders.push_back(parent_path(libcuda->real_path) + "/nvidia/xorg");
  for (const char* modules : {"/usr/lib/xorg/modules", "/usr/lib64/xorg/modules"})
    append(folders, {fmt::format("{}/updates/{}", modules, type), join_path(modules, type)});
  return folders;
}

// An RPM host's Vulkan file names its library by an absolute path. The library is placed there too,
// since legacy mode puts libraries in the image's own folder.
void add_libraries_named_by_path(const ConfinedRoot& root, Files& files) {
  Files placed;
  for (const File& configuration : files) {
    if (!configuration.real_path.ends_with(".json") && !configuration.real_path.ends_with(".icd"))
      continue;
    const std::string text = root.read(configuration.real_path, max_config_size).value_or("");
    for (const std::string& path : split_list(text, '"'))
      for (const File& library : path.starts_with('/') ? files : Files{})
        if (const std::string name = base_name(library.container_path);
            library.role == Role::library &&
            contains(Strings{name, library.soname}, base_name(path)))
          placed.push_back({Role::graphics_support, library.real_path,
                            join_path(clean_path(parent_path(path)), name), 0, library.soname});
  }
  append(files, placed);
}

}  // namespace

bool is_loader_configuration(std::string_view container_path) {
  return container_path.starts_with("/etc/vulkan/icd.d/nvidia_icd.") ||
         std::ranges::any_of(configurations, [&](const Configuration& known) {
           return container_path.ends_with(known.name);
         });
}

Files find_sockets(const Options& options) {
  const ConfinedRoot root{options.on_host("/")};
  Files files;
  const auto add = [&](const std::string& path, Capabilities needed_for) {
    files.push_back({.role = Role::socket,
                     .real_path = path,
                     .container_path = path,
                     .needed_for = needed_for,
                     .host_path = options.on_host(path)});
  };
  for (const Wanted& socket : sockets)
    for (const char* folder : {"/run", "/var/run"})
      if (const std::string path = join_path(folder, socket.name); root.has(path)) {
        add(root.real_path(path).value_or(path), socket.needed_for);
        break;
      }
  // Anyone can write to /tmp, so only a real folder that no other user could swap is mounted.
  const struct stat pipes = stat_of(open_entry(root.find("/tmp"), "nvidia-mps"));
  if (S_ISDIR(pipes.st_mode) && (pipes.st_uid == 0 || pipes.st_uid == ::geteuid())) {
    add(root.real_path("/tmp/nvidia-mps").value_or("/tmp/nvidia-mps"), cuda);
    files.back().container_path = "/tmp/nvidia-mps";
  }
  return files;
}

Installation find_installation(const Options& options, const std::string& version) {
  const ConfinedRoot root{options.on_host("/")};
  Files files = find_libraries(root, options, version);
  // Takes a file from the first folder that has it. Without `container_folder` it keeps its path.
  const auto take = [&](Role role, const Strings& folders, Wanted wanted,
                        std::string_view container_folder = "") {
    for (const std::string& folder : folders) {
      const std::string path = join_path(folder, wanted.name);
      const auto status = root.status(path);
      if (!status || !S_ISREG(status->st_mode)) continue;
      const std::string real = root.real_path(path).value_or(path);
      return files.push_back(
          {role, real, container_folder.empty() ? path : join_path(container_folder, wanted.name),
           wanted.needed_for});
    }
  };

  Strings bin_folders = program_folders();
  for (const std::string& folder : options.library_search_paths)
    bin_folders.push_back(join_path(parent_path(folder), "bin"));
  // Debian reaches this one by links that its packages make only when they are configured.
  bin_folders.emplace_back("/usr/lib/nvidia/current");
  std::erase_if(bin_folders, [&](const std::string& folder) { return !root.has(folder); });
  for (const Wanted& program : programs) take(Role::program, bin_folders, program, "/usr/bin");

  append(files, find_sockets(options));

  for (const std::string& base : firmware_folders()) {
    const std::string folder = fmt::format("{}/nvidia/{}", base, version);
    const Strings names = root.list(folder);
    for (const std::string& name : names)
      if (name.starts_with("gsp") && name.ends_with(".bin"))
        take(Role::firmware, {folder}, {name, capability::all});
    if (!names.empty()) break;
  }

  const Strings data_folders = configuration_folders(options);
  for (const auto& [container_folder, name] : configurations)
    take(Role::graphics_support, data_folders, {name, 0}, container_folder);
  // RPM hosts name Vulkan's file after the processor.
  take(Role::graphics_support, data_folders,
       {fmt::format("vulkan/icd.d/nvidia_icd.{}.json", native_architecture), 0}, "/etc");
  take(Role::graphics_support, bin_folders, {"nvidia-xconfig", 0}, "/usr/bin");
  take(Role::graphics_support, x_module_folders(files, "drivers"), {"nvidia_drv.so", 0});
  take(Role::graphics_support, x_module_folders(files, "extensions"),
       {"libglxserver_nvidia.so." + version, 0});
  add_libraries_named_by_path(root, files);
  for (File& file : files) file.host_path = options.on_host(file.real_path);
  return {version, std::move(files)};
}

}  // namespace nvshim::driver
