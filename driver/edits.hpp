// The driver as CDI edits. Live discovery and generated spec files both come from here.
#pragma once

#include <array>
#include <string>

#include "cdi-lib/spec.hpp"
#include "driver/nodes.hpp"

namespace nvshim::driver {

inline constexpr auto hook_names = std::to_array<std::string_view>(
    {"chmod", "create-symlinks", "disable-device-node-modification", "enable-cuda-compat",
     "update-application-profile", "update-ldcache"});
// Runs several of those in one process. Only our own hook program has it.
inline constexpr std::string_view steps_hook = "steps";
inline constexpr std::string_view step_separator = "--then";
// The one variable that our hooks get, so that they never inherit the container's.
inline constexpr std::string_view hook_variable = "NVIDIA_CTK_DEBUG=false";
// Tells a runtime that comes later that this container has its GPUs.
inline constexpr std::string_view void_assignment = "NVIDIA_VISIBLE_DEVICES=void";

// The choices that shape edits.
struct EditSettings {
  std::string hook_program;  // nvidia-cdi-hook or nvidia-ctk, by absolute path
  Strings disabled_hooks;    // "all" is every one
  Strings enabled_hooks;     // these win
  Strings feature_flags;
  std::string ldconfig_path;  // only passed on, for a spec that another toolkit's hook may run
};

void add_hook(cdi::Edits& edits, const EditSettings& settings, std::string_view name,
              const Strings& arguments = {});
// One create-symlinks hook for TARGET::LINK pairs, if there are any.
void add_links(cdi::Edits& edits, const EditSettings& settings, const Strings& links);
void add_library_folders(cdi::Edits& edits, const EditSettings& settings, const Strings& folders);
// One hook that does what all of `hooks`, as add_hook made them for nvidia-cdi-hook, do in turn.
cdi::Hook as_steps(const std::vector<cdi::Hook>& hooks);
void add_node(cdi::Edits& edits, const EditSettings& settings, cdi::DeviceNode node);
// The same for whatever node the host has at `path`, if any.
void add_existing_node(cdi::Edits& edits, const EditSettings& settings, const Options& options,
                       const std::string& path);
cdi::Mount read_only_mount(std::string host_path, std::string container_path);
cdi::Mount writable_mount(std::string host_path, std::string container_path);

struct Parts {
  bool graphics = true;
  bool libraries32 = false;
  bool forward_compatibility = true;
};

// The driver's files, with the hooks that make them usable. No nodes.
cdi::Edits driver_edits(const Host& host, const EditSettings& settings, Parts parts);
// The hooks that keep the driver's libraries to the GPUs that the container has.
void add_isolation_hooks(cdi::Edits& edits, const EditSettings& settings);
// Only the graphics files, which the legacy hook does not place.
cdi::Edits graphics_edits(const Host& host, const EditSettings& settings);
// The GPU's /dev/dri nodes. Their numbers change, so they are found by its PCI address.
cdi::Edits drm_edits(const Host& host, const EditSettings& settings, const Gpu& gpu);

// The links that programs expect beside a library, besides its SONAME, as {name, target}.
std::vector<std::pair<std::string, std::string>> conventional_links(
    const std::string& library_name);

}  // namespace nvshim::driver
