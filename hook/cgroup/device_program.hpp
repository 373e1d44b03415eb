// The eBPF code of a cgroup v2 device filter. Nothing here calls the kernel.
#pragma once

#include <linux/bpf.h>

#include <optional>
#include <vector>

#include "oci-spec/spec.hpp"

namespace nvshim::hook {

using DeviceProgram = std::vector<bpf_insn>;

// Puts checks that allow `wanted`, each one character device, in front of `program`, which is as
// the kernel dumps it. Returns nothing if an earlier call has added them all. A program that would
// not mean the same when loaded again is an Error.
std::optional<DeviceProgram> extend_program(const DeviceProgram& program,
                                            const std::vector<oci::DeviceRule>& wanted);

}  // namespace nvshim::hook
