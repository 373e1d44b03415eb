#include "driver/host.hpp"

#include <sys/statvfs.h>

#include "common/process.hpp"
#include "driver/nvml/cache.hpp"

namespace nvshim::driver {
namespace {

std::string loaded_version(const Procfs& procfs) {
  if (auto version = procfs.driver_version()) return std::move(*version);
  if (exists("/dev/dxg"))
    throw Error{"initialization error: this is WSL2, which nvshim does not support yet",
                Remedy{"use NVIDIA's toolkit here, or a CDI spec file that it generated"}};
  throw Error{fmt::format("initialization error: nvml error: driver not loaded: {}/version names "
                          "no driver",
                          proc_folder),
              Remedy{"install NVIDIA's driver and run `modprobe nvidia`; dmesg says why it fails"}};
}

// NVML numbers GPUs in the order of their PCI addresses, which is also that of procfs's folders.
NvmlReport estimate_from(const Procfs& procfs) {
  NvmlReport report;
  for (const ProcGpu& gpu : procfs.gpus())
    report.gpus.push_back({.index = static_cast<unsigned>(report.gpus.size()),
                           .minor = gpu.minor,
                           .uuid = gpu.uuid,
                           .bus_id = gpu.bus_id,
                           .model = gpu.model});
  return report;
}

NvmlReport probe_with_mig(const std::string& library, const Options& options, Strings indices) {
  indices.insert(indices.begin(), "--mig");
  return parse_nvml_report(run_nvml_probe(library, options, indices));
}

}  // namespace

Options options_of(const config::Config& config) {
  return {.root = config.driver_root == "/" ? "" : config.driver_root,
          .ldcache = config.ldcache,
          .library_search_paths = config.library_search_paths,
          .probe_user = config.cli_user,
          .probe_environment = config.cli_environment};
}

bool holds_nodes(const std::string& root) {
  const std::string folder = join_path(root, "dev");
  struct statvfs volume {};
  if (!is_folder(folder) || ::statvfs(folder.c_str(), &volume) < 0 || (volume.f_flag & ST_NODEV))
    return false;
  return !(volume.f_flag & ST_RDONLY) || exists(join_path(folder, "nvidiactl"));
}

std::string Options::node_on_host(std::string_view path) const {
  if (!dev_root.empty()) return join_path(dev_root, path);
  return root.empty() || holds_nodes(root) ? on_host(path) : std::string{path};
}

Host::Host(Options options, NvmlUse nvml_use)
    : options_{std::move(options)},
      nvml_use_{nvml_use},
      procfs_{options_},
      installation_{find_installation(options_, loaded_version(procfs_))} {}

std::string Host::nvml_library() const {
  if (const File* library = find_library(installation_.files, "libnvidia-ml.so."))
    return library->host_path;
  throw Error{fmt::format("initialization error: load library failed: libnvidia-ml.so.1: cannot "
                          "open shared object file: no such file or directory: libcuda.so.{} is "
                          "installed without it",
                          installation_.version),
              Remedy{"install the driver's NVML package"}};
}

// A module that is loaded again, or a GPU that is unbound, can renumber them all.
std::string Host::driver_state() const {
  std::string text = installation_.version;
  for (const ProcGpu& gpu : procfs_.gpus()) text += fmt::format(" {}={}", gpu.bus_id, gpu.minor);
  return text;
}

bool Host::may_run_nvml() {
  if (nvml_use_ == NvmlUse::unless_it_creates_nodes)
    node_nvml_would_create_ = NodeTable{options_}.missing_node_of_nvml();
  return !node_nvml_would_create_;
}

NvmlReport Host::probe(const std::function<NvmlReport()>& run) {
  if (nvml_fault_) throw Error{*nvml_fault_};
  const Result<NvmlReport> result = result_of(run);
  nvml_fault_ = result.fault;
  return result.or_throw();
}

bool Host::has_cached_nvml() {
  if (!nvml_) nvml_ = read_nvml_cache(nvml_library(), driver_state());
  return nvml_.has_value();
}

const NvmlReport& Host::nvml() {
  if (nvml_) return *nvml_;
  nvml_ = probe([&] {
    if (has_cached_nvml()) return *nvml_;
    return may_run_nvml() ? probe_nvml_for_cache(nvml_library(), driver_state(), options_)
                          : estimate_from(procfs_);
  });
  return *nvml_;
}

const NvmlReport& Host::nvml_with_mig() {
  if (has_mig_) return *nvml_;
  Strings split_gpus;
  for (const Gpu& gpu : nvml().gpus)
    if (gpu.fault.empty() && !procfs_.mig_instances(gpu.minor).empty())
      split_gpus.push_back(std::to_string(gpu.index));
  if (!split_gpus.empty() && may_run_nvml())
    for (Gpu& gpu :
         probe([&] { return probe_with_mig(nvml_library(), options_, split_gpus); }).gpus)
      if (contains(split_gpus, std::to_string(gpu.index)))
        nvml_->gpus.at(gpu.index) = std::move(gpu);
  has_mig_ = true;
  return *nvml_;
}

const NvmlReport& Host::live_nvml() {
  nvml_ = probe_with_mig(nvml_library(), options_, {});
  has_mig_ = true;
  return *nvml_;
}

std::string hook_program_path(const std::string& name) {
  return clean_path(
      absolute_path(contains(name, '/') ? name : find_helper(name).value_or("/usr/bin/" + name)));
}

EditSettings edit_settings_of(const config::Config& config) {
  // The small program starts faster than `nvidia-ctk hook`, so it is used unless another is named.
  const bool is_named = !config.ctk_path.empty() && config.ctk_path != config::Config{}.ctk_path;
  EditSettings settings{
      .hook_program = hook_program_path(is_named ? config.ctk_path : "nvidia-cdi-hook"),
      .disabled_hooks = config.nvcdi_disable_hooks,
      .feature_flags = config.nvcdi_feature_flags};
  if (config.no_additional_gids_for_device_nodes)
    settings.feature_flags.emplace_back("no-additional-gids-for-device-nodes");
  return settings;
}

}  // namespace nvshim::driver
