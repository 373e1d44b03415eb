// Serving `nvidia-ctk metrics` over HTTP.
#pragma once

#include "installer/settings.hpp"

namespace nvshim::installer {

// Listens on every address of our network namespace.
Fd listen_on(std::uint16_t port);

// Starts a process that answers GET /metrics, and that ends with ours. It closes `pid_file`.
void serve_metrics(const Fd& listener, const Settings& settings, const Fd& pid_file);

}  // namespace nvshim::installer
