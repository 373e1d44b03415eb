// Telling WSL2 and Tegra boards from ordinary hosts, and reading their drivers. Facts that cost
// time are found when first asked for.
#pragma once

#include "driver/exclusion.hpp"
#include "driver/tegra/csv.hpp"

namespace nvshim::driver {

class PlatformHost {
 public:
  PlatformHost(Options options, CsvSource csv, EditSettings settings, KernelGpus& kernel,
               NvmlUse nvml_use = NvmlUse::always);

  // On an ordinary host this only looks for a few files.
  HostKind kind();
  // Takes the host for a board or for WSL2, as the modes csv and wsl do.
  void assume(HostKind kind) { kind_ = kind; }

  // The rest is not for an ordinary host.

  const PlatformFiles& files();
  const PlatformDriver& driver();
  // Returns a saved report if there is one that still holds, or else a new one.
  const Result<NvmlReport>& nvml();
  // NVML is asked afresh, whatever earlier starts have found.
  NvmlReport live_nvml();
  // WSL2 cannot keep one GPU from a container, so there a listed GPU is an Error.
  ExcludedGpus excluded_gpus(const Strings& ids);

  const NvmlOutcome& nvml_outcome() const { return nvml_outcome_; }

 private:
  bool is_board();
  const std::vector<CsvEntry>& csv_entries();
  NvmlReport saved_or_new_report(NvmlCache& cache);
  Options probe_options();
  PlatformDriver describe_board();

  Options options_;
  CsvSource csv_;
  EditSettings settings_;
  KernelGpus& kernel_;
  NvmlUse nvml_use_;
  std::optional<HostKind> kind_;
  std::optional<std::vector<CsvEntry>> csv_entries_;
  std::optional<Result<PlatformFiles>> files_;
  std::optional<PlatformDriver> driver_;
  std::optional<Result<NvmlReport>> nvml_;
  NvmlOutcome nvml_outcome_;
};

// Whether the host has a driver of any kind. This opens no GPU, and loads no library.
bool has_any_driver(const Options& options, const CsvSource& csv);

}  // namespace nvshim::driver
