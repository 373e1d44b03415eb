#include "driver/wsl/wsl.hpp"

#include "driver/companions.hpp"
#include "driver/platform.hpp"

namespace nvshim::driver {
namespace {

constexpr std::string_view wsl_library_folder = "/usr/lib/wsl/lib";
constexpr std::string_view dxcore_name = "libdxcore.so";
constexpr std::string_view store_libcuda = "libcuda.so.1.1";

// Returns a host path. In a container that another toolkit has set up, as with kind or k3d,
// libdxcore lies among the image's libraries.
std::string find_dxcore(const Options& options) {
  Strings folders{std::string{wsl_library_folder}};
  append(folders, options.library_search_paths);
  append(folders, {join_path("/usr/lib", native_triplet), "/usr/lib64"});
  for (const std::string& folder : folders)
    if (std::string path = options.on_host(join_path(folder, dxcore_name)); exists(path))
      return path;
  throw Error{
      fmt::format("initialization error: WSL2 cannot be asked for its driver: there is no {} in {}",
                  dxcore_name, printable(options.on_host(wsl_library_folder))),
      Remedy{"run `wsl --update` in Windows, or correct nvidia-container-cli.root"}};
}

// Other vendors' adapters have stores too.
std::string find_driver_store(const std::string& dxcore, const Options& options) {
  Strings others;
  for (const std::string& store : split_list(run_nvml_probe(dxcore, options, {"--dxcore"}), '\n')) {
    if (store.starts_with('/') && exists(options.on_host(join_path(store, store_libcuda))))
      return clean_path(store);
    append_new(others, printable(store));
  }
  throw Error{fmt::format("initialization error: WSL2 has no NVIDIA driver: {}",
                          others.empty() ? "it lists no adapter"
                                         : fmt::format("there is no {} in {}", store_libcuda,
                                                       summarize(others))),
              Remedy{"install NVIDIA's driver in Windows, and then run `wsl --shutdown` there"}};
}

// A store is mostly Windows programs and their data.
bool is_for_linux(std::string_view name) {
  return name == "nvidia-smi" || cut(name, ".so") || name.ends_with(".bin") ||
         name.ends_with(".dll");
}

}  // namespace

bool is_wsl(const Options& options) {
  return exists(options.on_host(join_path(wsl_library_folder, dxcore_name))) ||
         (exists(std::string{wsl_node}) && !Procfs{options}.driver_version());
}

PlatformFiles find_wsl_files(const Options& options) {
  const std::string dxcore = find_dxcore(options);
  const std::string store = find_driver_store(dxcore, options);
  PlatformFiles files{
      .mounts = {read_only_mount(dxcore, join_path(wsl_library_folder, dxcore_name))},
      .library_folders = {store, std::string{wsl_library_folder}},
      .release = store};
  for (const std::string& name : list_folder(options.on_host(store))) {
    const std::string path = join_path(store, name);
    if (!is_for_linux(name) || !S_ISREG(stat_of(options.on_host(path)).st_mode)) continue;
    files.mounts.push_back(read_only_mount(options.on_host(path), path));
    if (name == "nvidia-smi") files.links.push_back(path + "::/usr/bin/nvidia-smi");
    if (name == "libnvidia-ml.so.1") files.nvml_library = options.on_host(path);
  }
  // The host's own programs reach NVML through the one beside libdxcore.
  if (std::string path = parent_path(dxcore) + "/libnvidia-ml.so.1"; exists(path))
    files.nvml_library = std::move(path);
  return files;
}

PlatformGpu find_wsl_gpu(const Options& options, const EditSettings& settings) {
  const std::string path{wsl_node};
  PlatformGpu all{.id = path, .node = path};
  add_existing_node(all.edits, settings, options, path);
  if (all.edits.empty()) all.gpu.fault = printable(options.node_on_host(path)) + " does not exist";
  return all;
}

std::string driver_store_of(const std::string& path) {
  return base_name(path) == store_libcuda && cut(path, "/wsl/drivers/") ? parent_path(path) : "";
}

}  // namespace nvshim::driver
