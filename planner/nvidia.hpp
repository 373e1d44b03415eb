// Recognising what is NVIDIA's, in CDI specs and in containers.
#pragma once

#include "oci-spec/spec.hpp"

namespace nvshim::planner {

inline constexpr std::string_view gpu_kind = "nvidia.com/gpu";
inline constexpr std::string_view management_kind = "management.nvidia.com/gpu";
inline constexpr std::string_view device_plugin_kind = "k8s.device-plugin.nvidia.com/gpu";
inline constexpr std::string_view live_kind = "runtime.nvidia.com/gpu";

inline constexpr std::string_view visible_devices_variable = "NVIDIA_VISIBLE_DEVICES";
// The runtime records which GPU each minor was, and the MIG devices that were named, so that a
// bundle that is used again can be checked. The record reads "2=GPU-1234,mig=MIG-5678". It is a
// variable of the first of NVIDIA's hooks that the runtime adds, or an annotation if there is no
// such hook.
inline constexpr std::string_view gpu_record_prefix = "NVSHIM_GPUS=";
inline constexpr const char* gpu_record_annotation = "nvshim.gpus";

// Whether the vendor is nvidia.com or ends in .nvidia.com.
bool is_nvidia_kind(std::string_view kind);
bool is_gpu_or_mig_uuid(std::string_view id);
// Returns the N of /dev/nvidiaN.
std::optional<unsigned> gpu_minor_of(std::string_view path);
// Whether it is /dev/nvidiaN, or WSL's or Tegra's one node for its GPU. A control node is not.
bool is_gpu_node(std::string_view path);
// Whether the file name is that of one of the two libraries that every driver has.
bool is_driver_library(std::string_view name);
// Whether it runs nvidia-cdi-hook or `nvidia-ctk hook`.
bool is_nvidia_cdi_hook(const oci::Hook& hook);
// Returns a name such as "update-ldcache", or "" for anybody else's hook.
std::string nvidia_hook_name(const oci::Hook& hook);
bool is_legacy_hook(const oci::Hook& hook);

}  // namespace nvshim::planner
