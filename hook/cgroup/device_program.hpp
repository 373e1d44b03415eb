// The eBPF code of a cgroup v2 device filter. Nothing here calls the kernel.
#pragma once

#include <linux/bpf.h>

#include <optional>
#include <vector>

#include "oci-spec/spec.hpp"

namespace nvshim::hook {

using DeviceProgram = std::vector<bpf_insn>;

// A program that allows `wanted`, each one character device, and asks `program` about the rest.
// Nothing if an earlier call has added them all. `program` is as the kernel dumps it; one that
// would not mean the same when loaded again is an Error.
std::optional<DeviceProgram> extend_program(const DeviceProgram& program,
                                            const std::vector<oci::DeviceRule>& wanted);

}  // namespace nvshim::hook
