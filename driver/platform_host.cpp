#include "driver/platform_host.hpp"

#include "common/log.hpp"
#include "driver/tegra/tegra.hpp"
#include "driver/wsl/wsl.hpp"

namespace nvshim::driver {
namespace {

// On WSL2 a GPU has no minor, and Orin's has no PCI address.
constexpr const char* lenient_flag = "--without-addresses";

bool has_csv_folder(const CsvSource& csv) {
  return !csv.files.empty() && exists(parent_path(csv.files[0]));
}

Strings compat_arguments_of(const NvmlReport& report, const CsvSource& csv) {
  Strings arguments{"--host-cuda-version=" + report.cuda_version};
  if (std::ranges::any_of(report.gpus,
                          [](const Gpu& gpu) { return cut(gpu.model, "Orin").has_value(); }))
    arguments.push_back("--cuda-compat-container-root=" + (csv.compat_folder.empty()
                                                               ? "/usr/local/cuda/compat_orin"
                                                               : csv.compat_folder));
  return arguments;
}

}  // namespace

bool has_any_driver(const Options& options, const CsvSource& csv) {
  const Procfs procfs{options};
  // Thor's module may give no version.
  return procfs.driver_version() || is_wsl(options) || has_tegra_marker(options) ||
         (has_csv_folder(csv) && !procfs.read(join_path(proc_folder, "version")).empty());
}

PlatformHost::PlatformHost(Options options, CsvSource csv, EditSettings settings,
                           KernelGpus& kernel, NvmlUse nvml_use)
    : options_{std::move(options)},
      csv_{std::move(csv)},
      settings_{std::move(settings)},
      kernel_{kernel},
      nvml_use_{nvml_use} {}

HostKind PlatformHost::kind() {
  if (!kind_)
    kind_ = is_wsl(options_) ? HostKind::wsl : is_board() ? HostKind::tegra : HostKind::nvml;
  return *kind_;
}

// A board that uses only a discrete GPU is an ordinary host.
bool PlatformHost::is_board() {
  const bool has_marker = has_tegra_marker(options_);
  if (!has_marker && !has_csv_folder(csv_)) return false;
  // The GPU of the nvgpu module is missing from procfs.
  const std::vector<ProcGpu>& gpus = kernel_.answering();
  if (gpus.empty()) return has_marker;
  if (std::ranges::any_of(gpus, is_integrated_name, &ProcGpu::model)) return true;
  if (Procfs{options_}.driver_version() &&
      std::ranges::count(gpus, "Unknown", &ProcGpu::model) == 0)
    return false;

  // Thor's procfs can give the model as Unknown and the version as TempVersion.
  const Result<NvmlReport>& report = nvml();
  if (!report.fault) return std::ranges::any_of(report.value.gpus, is_integrated_name, &Gpu::model);
  // If NVML is yet to be asked, another survey follows. Until then, no module is to be loaded.
  return has_marker || nvml_outcome_.need == NvmlNeed::answer;
}

const std::vector<CsvEntry>& PlatformHost::csv_entries() {
  if (!csv_entries_) csv_entries_ = read_csv_files(csv_.files);
  return *csv_entries_;
}

const PlatformFiles& PlatformHost::files() {
  if (!files_)
    files_ = result_of([&] {
      return kind_ == HostKind::wsl ? find_wsl_files(options_)
                                    : find_tegra_files(csv_entries(), csv_.ignored_links, options_);
    });
  return files_->or_throw();
}

// On WSL2, NVML loads libdxcore by name, and not every distribution lists that in its cache.
Options PlatformHost::probe_options() {
  if (files().nvml_library.empty())
    throw Error{"initialization error: load library failed: the driver has no libnvidia-ml.so.1",
                Remedy{"install a newer driver"}};
  Options options = options_;
  if (kind_ == HostKind::wsl && options.probe_environment.empty())
    options.probe_environment = {"LD_LIBRARY_PATH=" + parent_path(files().mounts.at(0).host_path)};
  return options;
}

NvmlReport PlatformHost::saved_or_new_report(NvmlCache& cache) {
  const auto still_holds = [&](const NvmlReport& report) {
    return kind_ == HostKind::wsl || board_agrees_with_kernel(report, kernel_);
  };
  for (const NvmlReport& report : cache.saved())
    if (still_holds(report) &&
        (!report.is_old || std::ranges::all_of(report.gpus, &std::string::empty, &Gpu::fault)))
      return report;
  if (nvml_use_ == NvmlUse::only_saved) cache.defer();
  NvmlReport report = cache.ask({lenient_flag});
  if (still_holds(report)) cache.keep(report);
  return report;
}

const Result<NvmlReport>& PlatformHost::nvml() {
  if (nvml_) return *nvml_;
  std::optional<NvmlCache> cache;
  nvml_ = result_of([&] {
    const std::string state = fmt::format("{} {}", lenient_flag, Line{files().release}.str());
    return saved_or_new_report(cache.emplace(files().nvml_library, state, probe_options()));
  });
  if (cache) nvml_outcome_ = cache->outcome;
  return *nvml_;
}

NvmlReport PlatformHost::live_nvml() {
  return parse_nvml_report(run_nvml_probe(files().nvml_library, probe_options(), {lenient_flag}));
}

PlatformDriver PlatformHost::describe_board() {
  PlatformDriver board{.files = files()};
  // NVML comes before the nodes, since it creates some of them.
  const Result<NvmlReport>& report = nvml();
  if (!report.fault)
    board.compat_arguments = compat_arguments_of(report.value, csv_);
  else if (!board.files.nvml_library.empty() && nvml_outcome_.need != NvmlNeed::answer)
    log::warning("going on without NVML: " + report.fault->cause());
  board.gpus = find_tegra_gpus(csv_entries(), report.value.gpus, options_, settings_, kernel_);
  return board;
}

const PlatformDriver& PlatformHost::driver() {
  if (!driver_)
    driver_ = kind() == HostKind::wsl ? PlatformDriver{.kind = HostKind::wsl,
                                                       .files = files(),
                                                       .gpus = {find_wsl_gpu(options_, settings_)}}
                                      : describe_board();
  return *driver_;
}

ExcludedGpus PlatformHost::excluded_gpus(const Strings& ids) {
  if (ids.empty()) return {};
  if (kind() == HostKind::tegra) return find_excluded_gpus(ids, driver().gpus);
  PlatformGpus gpus;
  for (const Gpu& gpu : nvml().or_throw().gpus) gpus.push_back({.gpu = gpu});
  const ExcludedGpus listed = find_excluded_gpus(ids, gpus);
  if (listed.empty()) return {};
  throw Error{fmt::format("device error: exclude-gpus lists {}, but WSL2 has one device node for "
                          "all GPUs, so none can be kept from a container",
                          printable(listed[0].id)),
              Remedy{"take it out of nvshim.exclude-gpus, or disable that GPU in Windows"}};
}

}  // namespace nvshim::driver
