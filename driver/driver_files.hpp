// The driver's files on this host, each with its role and the capabilities that need it.
#pragma once

#include <string>
#include <vector>

#include "common/confined_root.hpp"
#include "config/capabilities.hpp"
#include "driver/options.hpp"

namespace nvshim::driver {

enum class Role {
  library,
  library32,
  program,
  firmware,
  socket,            // or MPS's folder of pipes
  graphics_support,  // loader configuration, plug-ins and X modules, which belong at fixed places
};

struct File {
  Role role;
  std::string real_path;        // inside the driver root, with no link in it
  std::string container_path;   // for the CDI modes; the legacy hook goes by role and name
  Capabilities needed_for = 0;  // 0 for a file that only the CDI modes give
  std::string soname;
};
using Files = std::vector<File>;

// The libraries of that version, and the few that have versions of their own. If there are none,
// the Error names the versions that are installed.
Files find_libraries(const ConfinedRoot& root, const Options& options, const std::string& version);
// Everything else. `libraries` tells where the X modules may be.
Files find_other_files(const ConfinedRoot& root, const Options& options, const std::string& version,
                       const Files& libraries);

// Whether a container path is that of a Vulkan, EGL, OpenCL or X configuration file of the driver.
bool is_loader_configuration(std::string_view container_path);

// The 64-bit library whose name starts with `stem`, such as "libcuda.so.", or null.
const File* find_library(const Files& files, std::string_view stem);

}  // namespace nvshim::driver
