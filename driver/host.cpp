#include "driver/host.hpp"

#include <sys/statvfs.h>

#include "common/process.hpp"
#include "driver/nvml/agreement.hpp"
#include "driver/nvml/selection.hpp"

namespace nvshim::driver {
namespace {

std::string loaded_version(const Procfs& procfs) {
  if (auto version = procfs.driver_version()) return std::move(*version);
  throw Error{fmt::format("initialization error: nvml error: driver not loaded: {}/version names "
                          "no driver",
                          proc_folder),
              Remedy{"install NVIDIA's driver and run `modprobe nvidia`; dmesg says why it fails"}};
}

// NVML numbers GPUs in the order of their PCI addresses, which is also that of procfs's folders.
NvmlReport estimate_from(KernelGpus& kernel) {
  NvmlReport report;
  for (const ProcGpu& gpu : kernel.answering())
    report.gpus.push_back({.index = static_cast<unsigned>(kernel.position_of(gpu)),
                           .minor = gpu.minor,
                           .uuid = gpu.uuid,
                           .bus_id = gpu.bus_id,
                           .model = gpu.model});
  return report;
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

Host::Host(Options options, KernelGpus& kernel, NvmlUse nvml_use)
    : options_{std::move(options)},
      kernel_{kernel},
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

NvmlCache& Host::cache() {
  if (!cache_) cache_.emplace(nvml_library(), installation_.version, options_);
  return *cache_;
}

bool Host::may_run_nvml() {
  if (nvml_use_ == NvmlUse::unless_it_creates_nodes)
    node_nvml_would_create_ = NodeTable{options_}.missing_node_of_nvml(kernel_);
  return !node_nvml_would_create_;
}

NvmlReport Host::probe(const std::function<NvmlReport()>& run) {
  if (nvml_fault_) throw Error{*nvml_fault_};
  const Result<NvmlReport> result = result_of(run);
  nvml_fault_ = result.fault;
  return result.or_throw();
}

void Host::adopt(NvmlReport report) {
  complete_from_kernel(report, kernel_);
  nvml_ = std::move(report);
  asked_for_mig_.clear();
}

bool Host::has_cached_nvml() {
  for (NvmlReport& report : nvml_ ? std::vector<NvmlReport>{} : cache().saved())
    if (agrees_with_kernel(report, kernel_)) adopt(std::move(report));
  return nvml_.has_value();
}

const NvmlReport& Host::nvml() {
  if (nvml_) return *nvml_;
  adopt(probe([&] {
    if (has_cached_nvml()) return *nvml_;
    if (nvml_use_ == NvmlUse::only_saved) cache().defer();
    has_asked_nvml_ = true;
    if (!may_run_nvml()) return estimate_from(kernel_);
    NvmlReport report = cache().ask();
    if (agrees_with_kernel(report, kernel_)) cache().keep(report);
    return report;
  }));
  return *nvml_;
}

bool Host::ask_again(Doubt doubt) {
  const bool has_woken = kernel_.ask_again();
  if (has_woken) nvml_.reset();
  const bool may_have_healed =
      nvml().is_old && std::ranges::any_of(nvml_->gpus, [](const Gpu& gpu) {
        return !gpu.fault.empty() && gpu.fault != silent_fault;
      });
  const bool would_hang =
      !nvml_->is_old && std::ranges::count(nvml_->gpus, stuck_fault, &Gpu::fault) > 0;
  if (has_asked_nvml_ || would_hang || (doubt == Doubt::sick_gpu && !may_have_healed))
    return has_woken;
  if (nvml_use_ == NvmlUse::only_saved) {
    cache().outcome.need = NvmlNeed::refresh;
    return has_woken;
  }
  has_asked_nvml_ = true;
  if (!may_run_nvml()) return has_woken;
  // The saved answer agrees with the kernel, so it stands unless the new one does too.
  Result<NvmlReport> fresh = result_of([&] { return cache().ask(); });
  if (fresh.fault || !agrees_with_kernel(fresh.value, kernel_)) return has_woken;
  cache().keep(fresh.value);
  adopt(std::move(fresh.value));
  return true;
}

Strings Host::hidden_gpus() {
  Strings names;
  if (nvml().gpus.size() < kernel_.count())
    for (const ProcGpu& gpu : unmatched_gpus(*nvml_, kernel_))
      names.push_back(gpu.uuid.empty() ? gpu.bus_id : gpu.uuid);
  return names;
}

const NvmlReport& Host::nvml_with_mig(std::optional<unsigned> index) {
  Strings arguments{"--mig"};
  for (const Gpu& gpu : nvml().gpus)
    if (gpu.fault.empty() && index.value_or(gpu.index) == gpu.index &&
        asked_for_mig_.insert(gpu.index).second && !procfs_.mig_instances(gpu.minor).empty())
      arguments.push_back(std::to_string(gpu.index));
  if (arguments.size() == 1 || !may_run_nvml()) return *nvml_;

  NvmlReport fresh = probe([&] { return cache().ask(arguments); });
  // If NVML hides a GPU from this process, its indices are not those of the saved answer.
  const bool has_same_indices = fresh.gpus.size() == nvml_->gpus.size();
  if (!has_same_indices) fresh = probe([&] { return cache().ask({"--mig"}); });
  for (Gpu& gpu : nvml_->gpus) {
    if (!contains(arguments, std::to_string(gpu.index))) continue;
    const auto same = std::ranges::find(fresh.gpus, gpu.uuid, &Gpu::uuid);
    if (same != fresh.gpus.end() && same->fault.empty()) {
      same->index = gpu.index;
      gpu = *same;
    } else {
      gpu.mig_fault = has_same_indices ? fresh.gpus.at(gpu.index).fault : denied_fault;
      if (gpu.mig_fault == stuck_fault) kernel_.note_stall(short_bus_id(gpu));
    }
  }
  return *nvml_;
}

const NvmlReport& Host::live_nvml() {
  kernel_.ask_again();
  adopt(parse_nvml_report(run_nvml_probe(nvml_library(), options_, {"--mig"})));
  has_asked_nvml_ = true;
  for (const Gpu& gpu : nvml_->gpus) asked_for_mig_.insert(gpu.index);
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
