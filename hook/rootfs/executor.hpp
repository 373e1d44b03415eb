// The one way into a container's rootfs, for the prestart hook and the CDI hooks alike.
#pragma once

#include "hook/rootfs/mounts.hpp"
#include "planner/operations.hpp"
#include "runtime/hook_facts.hpp"

namespace nvshim::hook {

struct Rootfs {
  std::string path;
  std::string mount_label;  // It is the container's SELinux context, if it has one.
  SpecMounts spec_mounts;
  bool is_read_only = false;  // config.json asks for that.
  pid_t pid = 0;              // It is the container's first process, or 0 if we descend from that.
  std::string process_label;  // It is the SELinux context that the container will run in, if known.
};

// `path` is where the container's root folder is. `spec` must outlive the result.
Rootfs rootfs_of(const oci::Spec& spec, std::string path);
Rootfs rootfs_of(const runtime::HookFacts& facts, std::string path,
                 std::function<std::vector<oci::Mount>()> read_mounts);

// Runs the operations in order. The caller must be in the container's mount namespace.
void execute(const planner::Operations& operations, const Rootfs& rootfs);
// Does the same from outside, in a child that joins the namespaces of the process `pid`. A `pid` of
// 0 means that we are inside already.
void execute_in(pid_t pid, const planner::Operations& operations, Rootfs rootfs);

}  // namespace nvshim::hook
