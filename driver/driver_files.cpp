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

// Debian and NixOS keep the modules beside the libraries.
Strings x_module_folders(const Files& files, std::string_view type) {
  Strings library_folders;
  for (const File& file : files)
    if (file.role == Role::library) append_new(library_folders, parent_path(file.real_path));
  Strings folders;
  Strings module_folders;
  for (const std::string& folder : library_folders) {
    folders.push_back(join_path(folder, "nvidia/xorg"));
    module_folders.push_back(join_path(folder, "xorg/modules"));
  }
  for (const char* folder : {"/usr/lib/xorg/modules", "/usr/lib64/xorg/modules",
                             "/usr/X11R6/lib/modules", "/usr/X11R6/lib64/modules"})
    append_new<std::string>(module_folders, folder);
  for (const std::string& modules : module_folders)
    append(folders, {fmt::format("{}/updates/{}", modules, type), join_path(modules, type)});
  return folders;
}

// A folder to look in. `root` is the folder `prefix` of the host.
struct Place {
  const ConfinedRoot* root;
  std::string prefix;
  std::string folder;
};
using Places = std::vector<Place>;

// Takes a file from the first place that has it. Without `container_folder` it keeps its path.
void take_first(Files& files, Role role, const Places& places, Wanted wanted,
                std::string_view container_folder = "") {
  for (const auto& [root, prefix, folder] : places) {
    const std::string path = join_path(folder, wanted.name);
    const auto status = root->status(path);
    if (!status || !S_ISREG(status->st_mode)) continue;
    const std::string real = root->real_path(path).value_or(path);
    return files.push_back({.role = role,
                            .real_path = real,
                            .container_path = container_folder.empty()
                                                  ? path
                                                  : join_path(container_folder, wanted.name),
                            .needed_for = wanted.needed_for,
                            .host_path = join_path(prefix, real)});
  }
}

// Knows which folders exist, in the driver root or else where a search path leads outside it.
class PlaceFinder {
 public:
  PlaceFinder(const ConfinedRoot& root, const Options& options)
      : root_{root}, prefix_{options.root} {
    if (prefix_.empty()) return;
    host_.emplace("/");
    outside_ = options.config_search_paths;
    for (const std::string& path : search_paths_outside(root, options))
      append(outside_,
             {path, join_path(parent_path(path), "bin"), join_path(parent_path(path), "share")});
  }

  Places operator()(const Strings& folders) const {
    Places places;
    for (const std::string& folder : folders) {
      if (root_.has(folder)) places.push_back({&root_, prefix_, folder});
      if (std::ranges::any_of(outside_, [&](const std::string& top) {
            return folder == top || folder.starts_with(top + "/");
          }))
        places.push_back({&host_.value(), "", folder});
    }
    return places;
  }

 private:
  const ConfinedRoot& root_;
  std::string prefix_;
  std::optional<ConfinedRoot> host_;
  Strings outside_;
};

// An RPM host's Vulkan file names its library by an absolute path. The library is placed there too,
// since legacy mode puts libraries in the image's own folder.
void add_libraries_named_by_path(Files& files) {
  Files placed;
  for (const File& configuration : files) {
    if (!configuration.real_path.ends_with(".json") && !configuration.real_path.ends_with(".icd"))
      continue;
    const std::string text =
        result_of([&] { return read_file(configuration.host_path, max_config_size); }).value;
    for (const std::string& path : split_list(text, '"'))
      for (const File& library : path.starts_with('/') ? files : Files{})
        if (const std::string name = base_name(library.container_path);
            library.role == Role::library &&
            contains(Strings{name, library.soname}, base_name(path)))
          placed.push_back({Role::graphics_support, library.real_path,
                            join_path(clean_path(parent_path(path)), name), 0, library.soname,
                            false, library.host_path});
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
  const PlaceFinder places_of{root, options};

  Strings bin_folders = program_folders();
  for (const std::string& folder : options.library_search_paths)
    bin_folders.push_back(join_path(parent_path(folder), "bin"));
  // Debian reaches this one by links that its packages make only when they are configured.
  bin_folders.emplace_back("/usr/lib/nvidia/current");
  const Places bin_places = places_of(bin_folders);
  for (const Wanted& program : programs)
    take_first(files, Role::program, bin_places, program, "/usr/bin");

  append(files, find_sockets(options));

  for (const std::string& base : firmware_folders()) {
    const std::string folder = fmt::format("{}/nvidia/{}", base, version);
    const Strings names = root.list(folder);
    for (const std::string& name : names)
      if (name.starts_with("gsp") && name.ends_with(".bin"))
        take_first(files, Role::firmware, {{&root, options.root, folder}}, {name, capability::all});
    if (!names.empty()) break;
  }

  const Places data_places = places_of(configuration_folders(options));
  // GKE has vulkan/ at the top of the driver root.
  Places vulkan_places = data_places;
  if (root.has("/vulkan")) vulkan_places.push_back({&root, options.root, "/"});
  const auto take_graphics = [&](const Places& places, std::string_view name,
                                 std::string_view container_folder = "") {
    take_first(files, Role::graphics_support, places, {name, 0}, container_folder);
  };
  for (const auto& [container_folder, name] : configurations)
    take_graphics(name.starts_with("vulkan/") ? vulkan_places : data_places, name,
                  container_folder);
  // RPM hosts name Vulkan's file after the processor.
  take_graphics(vulkan_places, fmt::format("vulkan/icd.d/nvidia_icd.{}.json", native_architecture),
                "/etc");
  take_graphics(bin_places, "nvidia-xconfig", "/usr/bin");
  take_graphics(places_of(x_module_folders(files, "drivers")), "nvidia_drv.so");
  take_graphics(places_of(x_module_folders(files, "extensions")),
                "libglxserver_nvidia.so." + version);
  add_libraries_named_by_path(files);
  return {version, std::move(files)};
}

}  // namespace nvshim::driver
