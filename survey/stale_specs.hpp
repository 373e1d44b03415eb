// A spec file records the host as it once was. This checks its files and nodes against the host as
// it is.
#pragma once

#include "driver/platform_host.hpp"
#include "survey/take_survey.hpp"

namespace nvshim::survey {

// What a record of the host is checked against.
struct HostNow {
  const driver::Options& options;
  driver::KernelGpus& kernel;
  driver::PlatformHost& platform;
  // Returns the device of an index or a UUID. It may load NVML, so it is for what the kernel leaves
  // open.
  std::function<driver::Device(const std::string& id)> ask_nvml;
  // A check sets this if loading the driver may cure what it finds.
  std::optional<DriverToLoad>& to_load;

  void load_if_needed(const driver::Options& where, Capabilities capabilities) const;
};

// In NVIDIA's kinds this mends what is known to drift, with a warning. Anything else that is
// missing is an Error that names the file.
planner::SpecPart reconcile_with_host(planner::SpecPart part, const HostNow& host);

// The driver that a spec's libraries belong to.
struct RecordedDriver {
  std::string version;
  std::string root;
};
std::optional<RecordedDriver> recorded_driver(const cdi::Edits& edits);

// Whether it is a misc device, such as WSL2's /dev/dxg. Their minors are handed out at each boot.
inline bool has_dynamic_minor(std::int64_t major) { return major == 10; }
// Whether a program wrote the spec for the whole driver, as nvidia-ctk and the device plugin do.
bool is_generated(const cdi::Spec& spec);
// Whether the mount is of a socket that exists only while one of the driver's daemons runs.
bool is_daemon_socket(const std::string& host_path);
// Returns the driver version in the path of libcuda or libnvidia-ml, and "" for any other.
std::string driver_version_in(const std::string& path);
// Returns the driver root that the specs of a kind were written for, or "".
std::string recorded_root(const cdi::Registry& registry, const std::string& kind);

}  // namespace nvshim::survey
