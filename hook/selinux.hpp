// Asking the loaded SELinux policy what a container may do with a file.
#pragma once

#include "common/fd.hpp"
#include "common/shell.hpp"

namespace nvshim::hook::selinux {

enum class State { absent, permissive, enforcing };
State state();

enum class Use { device, library };

// The label is empty if the file has none. An O_PATH descriptor will do, here and below.
std::string label_of(const Fd& file);

// Whether the policy, if it is enforced, keeps a process with that label from using the file.
// Returns nothing if the kernel does not say, as for a label that the policy lacks.
std::optional<bool> denies(const std::string& process_label, const Fd& file, Use use);

// Returns the command that lets containers open the host's `node`.
ShellLine command_to_allow(const Fd& node);

}  // namespace nvshim::hook::selinux
