// Holding NVML's answer against the kernel's list of GPUs.
#pragma once

#include "driver/kernel_gpus.hpp"
#include "driver/nvml/report.hpp"

namespace nvshim::driver {

bool is_same_gpu(const Gpu& gpu, const ProcGpu& listed);

// Whether the answer has exactly the kernel's GPUs, by address, minor and UUID. NVML leaves out a
// GPU that is drained or that its caller may not open, and such an answer holds for nobody else.
bool agrees_with_kernel(const NvmlReport& report, KernelGpus& kernel);

// Marks the kernel's silent GPUs as sick, and gives a sick one the identity that NVML could not.
void complete_from_kernel(NvmlReport& report, KernelGpus& kernel);

// Returns the kernel's answering GPUs that are none of the report's healthy ones.
std::vector<ProcGpu> unmatched_gpus(const NvmlReport& report, KernelGpus& kernel);

}  // namespace nvshim::driver
