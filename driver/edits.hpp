// The driver as CDI edits. Live discovery and generated spec files both come from here.
// These functions are pure, so the planner can use them.
#pragma once

#include <array>

#include "cdi-lib/spec.hpp"
#include "driver/driver_files.hpp"
#include "driver/nodes.hpp"

namespace nvshim::driver {

inline constexpr auto hook_names = std::to_array<std::string_view>(
    {"chmod", "create-symlinks", "disable-device-node-modification", "enable-cuda-compat",
     "update-application-profile", "update-ldcache"});
// This hook runs several of those in one process. Only our own hook program has it.
inline constexpr std::string_view steps_hook = "steps";
inline constexpr std::string_view step_separator = "--then";
// Our hooks get this one variable, so that they never inherit the container's.
inline constexpr std::string_view hook_variable = "NVIDIA_CTK_DEBUG=false";
// A generated spec gives one of its hooks this variable if it is meant to have the daemons'
// sockets. The runtime then adds those of the daemons that have started since.
inline constexpr std::string_view wants_sockets_variable = "NVSHIM_SOCKETS=current";
// This tells a runtime that comes later that the container has its GPUs.
inline constexpr std::string_view void_assignment = "NVIDIA_VISIBLE_DEVICES=void";

struct EditSettings {
  std::string hook_program;  // It is the absolute path of nvidia-cdi-hook or nvidia-ctk.
  Strings disabled_hooks;    // "all" stands for every hook.
  Strings enabled_hooks;     // These win over the disabled ones.
  Strings feature_flags;
  std::string ldconfig_path;  // It is only passed on, for another toolkit's hook program.
};

void add_hook(cdi::Edits& edits, const EditSettings& settings, std::string_view name,
              const Strings& arguments = {});
// Adds one create-symlinks hook for TARGET::LINK pairs, if there are any.
void add_links(cdi::Edits& edits, const EditSettings& settings, const Strings& links);
void add_library_folders(cdi::Edits& edits, const EditSettings& settings, const Strings& folders);
// Returns one hook that runs all of `hooks` in turn. They must all be for nvidia-cdi-hook.
cdi::Hook as_steps(const std::vector<cdi::Hook>& hooks);
// Returns such a hook for the createRuntime stage, which joins the container from outside.
cdi::Hook as_steps_from_outside(const std::vector<cdi::Hook>& hooks);
void add_node(cdi::Edits& edits, const EditSettings& settings, cdi::DeviceNode node);
cdi::Mount read_only_mount(std::string host_path, std::string container_path);

struct OptionalParts {
  bool graphics = true;
  bool libraries32 = false;
  bool forward_compatibility = true;
};

// Returns the mounts of the driver's files, with the hooks that make them usable, but no nodes.
cdi::Edits driver_edits(const Installation& driver, const EditSettings& settings,
                        OptionalParts parts);
// Returns the same for the files of one role alone.
cdi::Edits edits_for_role(const Files& files, Role role, const EditSettings& settings);
// Adds the hooks that keep the driver's libraries to the GPUs that the container has.
void add_isolation_hooks(cdi::Edits& edits, const EditSettings& settings);

struct LibraryLink {
  std::string name;  // It is relative to the library's folder.
  std::string target;
  bool operator==(const LibraryLink&) const = default;
};

// Returns the links that programs expect beside a library. Every mode makes these.
std::vector<LibraryLink> links_of(const File& library);

}  // namespace nvshim::driver
