#include "planner/nvidia.hpp"

#include "common/paths.hpp"
#include "driver/edits.hpp"

namespace nvshim::planner {

bool is_nvidia_kind(std::string_view kind) {
  const std::string_view vendor = kind.substr(0, kind.find('/'));
  return vendor == "nvidia.com" || vendor.ends_with(".nvidia.com");
}

bool is_gpu_or_mig_uuid(std::string_view id) {
  return id.starts_with("GPU-") || id.starts_with("MIG-");
}

std::optional<unsigned> gpu_minor_of(std::string_view path) {
  constexpr std::string_view prefix = "/dev/nvidia";
  return path.starts_with(prefix) ? parse_integer<unsigned>(path.substr(prefix.size()))
                                  : std::nullopt;
}

bool is_gpu_node(std::string_view path) {
  return gpu_minor_of(path) || path == "/dev/dxg" || path == "/dev/nvhost-gpu" ||
         path.starts_with("/dev/nvgpu/");
}

bool is_driver_library(std::string_view name) {
  return name.starts_with("libcuda.so.") || name.starts_with("libnvidia-ml.so.");
}

bool is_nvidia_cdi_hook(const oci::Hook& hook) {
  const std::string program = base_name(hook.path);
  return program == "nvidia-cdi-hook" || (program == "nvidia-ctk" && contains(hook.args, "hook"));
}

std::string nvidia_hook_name(const oci::Hook& hook) {
  const auto name = std::ranges::find_first_of(hook.args, driver::hook_names);
  return is_nvidia_cdi_hook(hook) && name != hook.args.end() ? *name : "";
}

bool is_legacy_hook(const oci::Hook& hook) {
  const std::string program = base_name(hook.path);
  return (hook.stage == "prestart" || hook.stage == "createContainer") &&
         (program == "nvidia-container-runtime-hook" || program == "nvidia-container-toolkit");
}

}  // namespace nvshim::planner
