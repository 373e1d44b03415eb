#include "driver/platform_driver.hpp"

#include "driver/nvml/selection.hpp"

namespace nvshim::driver {
namespace {

// NVIDIA's device plugin calls a board's GPU "tegra".
bool names_board_gpu(const std::string& id, const PlatformGpu& one) {
  return names_gpu(id, one.gpu) || (one.is_integrated && id == "tegra");
}

Error unknown_board_gpu(const std::string& id, const PlatformGpus& gpus) {
  Strings known;
  for (const PlatformGpu& one : gpus)
    known.push_back(fmt::format("{} ({})", one.gpu.index, one.id));
  return Error{fmt::format("device error: {}: unknown device: this board has {}", printable(id),
                           join(known)),
               Remedy{"ask for one of those by index or whole UUID, or for all or none"}};
}

}  // namespace

cdi::Edits platform_edits(const PlatformDriver& driver, const EditSettings& settings) {
  cdi::Edits edits{.mounts = driver.files.mounts};
  add_links(edits, settings, driver.files.links);
  // Without arguments it withdraws the choice of an earlier start, or of a committed image.
  add_hook(edits, settings, "enable-cuda-compat", driver.compat_arguments);
  add_library_folders(edits, settings, driver.files.library_folders);
  return edits;
}

PlatformGpus select_platform_gpus(const PlatformDriver& driver, const std::string& id,
                                  Strings& warnings) {
  if (equals_ignoring_case(id, "none")) return {};
  const bool is_all = driver.kind == HostKind::wsl || equals_ignoring_case(id, "all");
  PlatformGpus selected;
  Strings faults;
  for (const PlatformGpu& one : driver.gpus) {
    if (!is_all && !names_board_gpu(id, one)) continue;
    if (one.gpu.fault.empty())
      selected.push_back(one);
    else
      faults.push_back(describe_fault(one.gpu));
  }
  if (selected.empty() && faults.empty()) throw unknown_board_gpu(id, driver.gpus);
  if (selected.empty())
    throw Error{fmt::format("device error: {}: {}", printable(id), join(faults, "; ")),
                Remedy{driver.kind == HostKind::wsl
                           ? "run `wsl --update` and `wsl --shutdown` in Windows, and check that "
                             ".wslconfig does not set gpuSupport=false"
                           : "check that its module is loaded, and look in dmesg"}};
  for (const std::string& fault : faults) warnings.push_back(fault + "; `all` leaves it out");
  return selected;
}

std::string describe_shared_node(const Strings& ids) {
  return fmt::format(
      "WSL2 has one device node for all GPUs, so the request for {} gives every GPU; set "
      "CUDA_VISIBLE_DEVICES in the container to choose among them",
      printable(summarize(ids, 4)));
}

}  // namespace nvshim::driver
