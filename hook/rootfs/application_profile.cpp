#include "hook/rootfs/application_profile.hpp"

#include <sys/sysmacros.h>

#include "common/error.hpp"
#include "common/paths.hpp"

namespace nvshim::hook {

std::vector<unsigned> gpu_minors_in(const ConfinedRoot& root) {
  std::vector<unsigned> minors;
  for (const std::string& path : root.glob("/dev/nvidia[0-9]*"))
    if (const auto status = root.status(path); status && S_ISCHR(status->st_mode))
      minors.push_back(minor(status->st_rdev));
  return minors;
}

void write_application_profile(Mounts& container, const std::vector<unsigned>& minors) {
  std::uint64_t mask = 0;
  for (const unsigned minor : minors)
    if (minor < 64) mask |= std::uint64_t{1} << minor;
  if (mask == 0) return;

  // The driver's own dialect of JSON, which has hexadecimal numbers.
  const std::string profile = fmt::format(
      R"({{"profiles":[{{"name":"_container_","settings":["EGLVisibleDGPUDevices",{:#x}]}}],)"
      R"("rules":[{{"pattern":[],"profile":"_container_"}}]}})"
      "\n",
      mask);
  const std::string path = join_path(profile_folder, "10-container.conf");
  if (!container.write_or_cover(path, profile, 0444)) throw errno_error(EROFS, "writing " + path);
}

}  // namespace nvshim::hook
