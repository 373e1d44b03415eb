// This host's driver. Facts that cost time are found when first asked for.
#pragma once

#include <set>

#include "driver/edits.hpp"
#include "driver/kernel_gpus.hpp"
#include "driver/nvml/cache.hpp"

namespace nvshim::driver {

// Why a request is about to fail, or to go without a GPU.
enum class Doubt { unknown_device, sick_gpu };

class Host {
 public:
  // Throws if no driver is loaded, or if its libraries are not installed.
  Host(Options options, KernelGpus& kernel, NvmlUse nvml_use = NvmlUse::always);

  const Options& options() const { return options_; }
  const Procfs& procfs() const { return procfs_; }
  const Installation& installation() const { return installation_; }

  // Returns a saved report that agrees with the kernel, or else a new one. It has no MIG devices.
  const NvmlReport& nvml();
  // NVML is asked afresh about the GPU of that index, or about all that have MIG instances.
  const NvmlReport& nvml_with_mig(std::optional<unsigned> index = {});
  // NVML is asked afresh about every GPU, whatever earlier starts have found.
  const NvmlReport& live_nvml();
  // Whether nvml() can answer without running the probe.
  bool has_cached_nvml();
  // Takes a second look, if one could help. Returns whether nvml() may now say something else.
  bool ask_again(Doubt doubt);
  // Returns the kernel's GPUs that NVML does not show to this process.
  Strings hidden_gpus();

  // If NVML was not asked because it would have created a node, this is that node. The report is
  // then an estimate from procfs, without brands, architectures and the CUDA version.
  const std::optional<std::string>& node_nvml_would_create() const {
    return node_nvml_would_create_;
  }
  // A probe that has failed is not run again: each later call throws this.
  const std::optional<Error>& nvml_fault() const { return nvml_fault_; }
  NvmlOutcome nvml_outcome() const { return cache_ ? cache_->outcome : NvmlOutcome{}; }

 private:
  std::string nvml_library() const;
  NvmlCache& cache();
  bool may_run_nvml();
  NvmlReport probe(const std::function<NvmlReport()>& run);
  void adopt(NvmlReport report);

  Options options_;
  KernelGpus& kernel_;
  NvmlUse nvml_use_;
  Procfs procfs_;
  Installation installation_;
  std::optional<NvmlCache> cache_;
  std::optional<NvmlReport> nvml_;
  std::optional<Error> nvml_fault_;
  bool has_asked_nvml_ = false;
  std::set<unsigned> asked_for_mig_;  // These are indices.
  std::optional<std::string> node_nvml_would_create_;
};

// Returns the absolute path of a hook program. A bare name is looked for beside this program, then
// on PATH.
std::string hook_program_path(const std::string& name);
// Returns the settings that live discovery uses.
EditSettings edit_settings_of(const config::Config& config);

}  // namespace nvshim::driver
