// The subcommands of nvidia-ctk, each in a file of its name.
#pragma once

#include "common/commands.hpp"
#include "config/config.hpp"

namespace nvshim::ctk {

commands::Command cdi_command();
commands::Command config_command();
commands::Command doctor_command();
commands::Command explain_command();
commands::Command runtime_command();
commands::Command system_command();

// The file that nvidia-ctk's own --config names, or the usual one.
std::string config_path(const commands::Arguments& args);
// An option that names an existing folder, made absolute. Empty if it is not given.
std::string root_option(const commands::Arguments& args, std::string_view name);
// To a file, replaced atomically, or to stdout if `path` is empty or "-".
void write_output(const std::string& path, std::string_view text);

}  // namespace nvshim::ctk
