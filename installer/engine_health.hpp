// Asking a running engine, on its socket, whether it can start containers.
#pragma once

#include <sys/types.h>

#include <optional>
#include <string>

#include "common/text.hpp"

namespace nvshim::installer {

struct Health {
  bool listens = false;
  bool answers = false;
  pid_t pid = 0;  // of the process that answered; 0 if it is outside our pid namespace
  bool ready = false;
  std::optional<Strings> handlers;  // if it lists them
  std::string default_handler;      // only Docker's
};

// A live socket proves little: containerd starts without CRI when that plugin fails.
Health check_cri(const std::string& socket);
Health check_docker(const std::string& socket);

}  // namespace nvshim::installer
