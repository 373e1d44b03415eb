#include "driver/nvml/agreement.hpp"

#include "driver/nvml/selection.hpp"

namespace nvshim::driver {

bool is_same_gpu(const Gpu& gpu, const ProcGpu& listed) {
  return gpu.fault.empty() && gpu.minor == listed.minor && short_bus_id(gpu) == listed.bus_id &&
         (listed.uuid.empty() || equals_ignoring_case(gpu.uuid, listed.uuid));
}

bool agrees_with_kernel(const NvmlReport& report, KernelGpus& kernel) {
  const auto is_accounted_for = [&](const Gpu& gpu) {
    if (!gpu.fault.empty()) return gpu.fault != denied_fault;
    const ProcGpu* listed = kernel.with_minor(gpu.minor);
    return listed ? is_same_gpu(gpu, *listed) : contains(kernel.silent(), short_bus_id(gpu));
  };
  return report.gpus.size() == kernel.count() && std::ranges::all_of(report.gpus, is_accounted_for);
}

std::vector<ProcGpu> unmatched_gpus(const NvmlReport& report, KernelGpus& kernel) {
  std::vector<ProcGpu> unmatched = kernel.answering();
  for (const Gpu& gpu : report.gpus)
    std::erase_if(unmatched, [&](const ProcGpu& listed) { return is_same_gpu(gpu, listed); });
  return unmatched;
}

void complete_from_kernel(NvmlReport& report, KernelGpus& kernel) {
  if (report.gpus.size() == kernel.count())
    for (const ProcGpu& listed : unmatched_gpus(report, kernel))
      if (Gpu& gpu = report.gpus.at(kernel.position_of(listed)); !gpu.fault.empty()) {
        gpu.uuid = listed.uuid;
        gpu.bus_id = listed.bus_id;
      }
  for (Gpu& gpu : report.gpus)
    if (gpu.fault.empty() && contains(kernel.silent(), short_bus_id(gpu))) gpu.fault = silent_fault;
}

}  // namespace nvshim::driver
