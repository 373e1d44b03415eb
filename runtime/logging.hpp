// Where the runtime's messages go.
#pragma once

#include "config/config.hpp"
#include "oci-spec/command_line.hpp"

namespace nvshim::runtime {

// --log in the format asked for, which containerd and Docker read, and stderr, which conmon reads.
void log_for_engine(const oci::CommandLine& command);
// The config's debug file and log-level.
void log_for_operator(const oci::CommandLine& command, const config::Config& config);

}  // namespace nvshim::runtime
