// This host's driver. Facts that cost time are found when first asked for.
#pragma once

#include "common/error.hpp"
#include "driver/edits.hpp"
#include "driver/nvml/report.hpp"
#include "driver/options.hpp"
#include "driver/procfs.hpp"

namespace nvshim::driver {

// NVML creates the nodes that it finds missing, which a program that only looks must not cause.
enum class NvmlUse { always, unless_it_creates_nodes };

class Host {
 public:
  // Throws if no driver is loaded, or if its libraries are not installed.
  explicit Host(Options options, NvmlUse nvml_use = NvmlUse::always);

  const Options& options() const { return options_; }
  const Procfs& procfs() const { return procfs_; }
  const Installation& installation() const { return installation_; }

  // The report comes from the cache if it can, and has no MIG devices.
  const NvmlReport& nvml();
  // NVML is asked afresh about the GPUs that have MIG instances.
  const NvmlReport& nvml_with_mig();
  // NVML is asked afresh about every GPU.
  const NvmlReport& live_nvml();
  // Whether nvml() can answer without running the probe.
  bool has_cached_nvml();

  // If NVML was not asked because it would have created a node, this is that node. The report is
  // then an estimate from procfs, without brands, architectures and the CUDA version.
  const std::optional<std::string>& node_nvml_would_create() const {
    return node_nvml_would_create_;
  }
  // A probe that has failed is not run again: each later call throws this.
  const std::optional<Error>& nvml_fault() const { return nvml_fault_; }
  // Returns what write_nvml_cache should save, if anything.
  std::string nvml_cache_entry() const { return nvml_ ? nvml_->cache_entry : ""; }

 private:
  std::string nvml_library() const;
  std::string driver_state() const;
  bool may_run_nvml();
  NvmlReport probe(const std::function<NvmlReport()>& run);

  Options options_;
  NvmlUse nvml_use_;
  Procfs procfs_;
  Installation installation_;
  std::optional<NvmlReport> nvml_;
  std::optional<Error> nvml_fault_;
  bool has_mig_ = false;
  std::optional<std::string> node_nvml_would_create_;
};

// Returns the absolute path of a hook program. A bare name is looked for beside this program, then
// on PATH.
std::string hook_program_path(const std::string& name);
// Returns the settings that live discovery uses.
EditSettings edit_settings_of(const config::Config& config);

}  // namespace nvshim::driver
