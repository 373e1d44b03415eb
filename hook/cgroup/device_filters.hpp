// The device filters that are attached to a v2 cgroup. A device must pass every one of them, so
// access is widened by replacing each, never by adding another.
#pragma once

#include <linux/bpf.h>

#include <cstdint>

#include "hook/cgroup/cgroups.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::hook {

using FilterId = std::uint32_t;
using DeviceProgram = std::vector<bpf_insn>;

// Puts checks that allow `wanted`, each one character device, in front of `program`, which is as
// the kernel dumps it. Returns nothing if an earlier call has added them all. A program that would
// not mean the same when loaded again is an Error.
std::optional<DeviceProgram> extend_program(const DeviceProgram& program,
                                            const std::vector<oci::DeviceRule>& wanted);

// The filters of its ancestors are not listed.
std::vector<FilterId> device_filters(const Cgroup& cgroup);

// Swaps a filter for a copy that also allows `wanted`, with no moment between the two. It does
// nothing if that filter is no longer attached.
void extend_filter(const Cgroup& cgroup, FilterId id, const std::vector<oci::DeviceRule>& wanted);

}  // namespace nvshim::hook
