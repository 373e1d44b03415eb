// What the installer puts on the host: programs, their config, nodes, a CDI spec and a hook file.
#pragma once

#include "installer/settings.hpp"

namespace nvshim::installer {

// Copies the programs beside this one. Each is replaced atomically, and only if it differs.
void install_programs(const Settings& settings);
// `engine_runtime` is the engine's own low-level runtime, if known. config.toml.d is never touched.
void install_config(const Settings& settings, const std::optional<std::string>& engine_runtime);
void install_management_spec(const Settings& settings);
// CRI-O watches its folder, so it needs no restart.
void install_hook_file(const Settings& settings);

// What a killed installer left in `folder`.
void remove_half_written(const std::string& folder);
// That, and what NVIDIA's wrappers used. Call it once our programs have replaced those.
void remove_leftovers(const Settings& settings);

}  // namespace nvshim::installer
