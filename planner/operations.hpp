// What is to be done in a container's rootfs. The legacy plan and the arguments of the CDI hooks
// both become a list of these, which hook/rootfs/executor.cpp runs in order.
#pragma once

#include <sys/types.h>

#include <variant>

#include "common/text.hpp"

namespace nvshim::planner {

// Where an image keeps its libraries is known only once its rootfs is open.
enum class Base { root, library_folder, library32_folder };

struct RootfsPath {
  std::string path;
  Base base = Base::root;
  bool operator==(const RootfsPath&) const = default;
};

struct BindMount {
  // The kind decides the mount's flags. A container can start without any but nodes and libraries.
  enum class Kind { file, socket, node, node_folder };

  std::string host_path;
  RootfsPath at;
  Kind kind = Kind::file;
};

struct CreateLink {
  RootfsPath at;
  std::string target;
};

struct ChangeMode {
  std::string path;
  mode_t mode = 0;
};

// A container's procfs shows every GPU of the host. This leaves it only its own.
struct MaskDriverProcfs {
  std::string host_root;  // The host's /proc is under this folder.
  Strings copies;
  Strings binds;
};

// This stops the driver's libraries from creating device nodes.
struct DisableNodeCreation {};

inline constexpr const char* egl_profile_path =
    "/etc/nvidia/nvidia-application-profiles-rc.d/10-container.conf";

// This keeps EGL to the container's own GPUs.
struct WriteEglProfile {
  // Without minors, they are those of the container's nodes.
  std::optional<std::vector<unsigned>> minors;
  bool on_tmpfs = false;
};

// This prefers the image's libcuda if it is newer than the host's. With neither version, it only
// withdraws the choice of an earlier start.
struct ChooseLibcuda {
  std::string host_driver_version;
  std::string host_cuda_version;
  std::string folder = "/usr/local/cuda/compat";
};

struct UpdateLibraryCache {
  std::vector<RootfsPath> folders;
};

using Operation =
    std::variant<BindMount, CreateLink, ChangeMode, MaskDriverProcfs, DisableNodeCreation,
                 WriteEglProfile, ChooseLibcuda, UpdateLibraryCache>;
using Operations = std::vector<Operation>;

}  // namespace nvshim::planner
