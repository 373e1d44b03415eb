// nvidia-container-runtime: gives a new container its GPUs, then becomes runc or crun.
#pragma once

#include "config/config.hpp"

namespace nvshim::runtime {

// `forced_mode` overrides the config's. Returns only on failure, with the exit status.
int run(int argc, char** argv, std::optional<config::Mode> forced_mode = {});

}  // namespace nvshim::runtime
