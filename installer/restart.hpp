// Restarting an engine, and knowing that it is back.
#pragma once

#include <functional>
#include <optional>
#include <string>

#include "installer/engine_health.hpp"
#include "installer/settings.hpp"

namespace nvshim::installer {

// What an engine must report to count as back. An empty name asks for nothing.
struct Expected {
  std::string handler;
  std::string default_handler;
};

// Why the engine is not ready, in its own words if it has any.
using Failure = std::optional<std::string>;

// The running engine. Use it with the host's root as ours.
class Daemon {
 public:
  Daemon(const Settings& settings, std::string socket)
      : settings_{settings}, socket_{std::move(socket)} {}

  Health health() const;
  // Throws unless we can both restart it and see that it is back.
  void check_can_restart(bool may_be_down) const;
  Failure restart(const Expected& expected) const;
  // After a failed restart, once the old files are back.
  Failure revive() const;

 private:
  // The first state that passes `test`, or the last before time runs out.
  Health wait_until(const std::function<bool(const Health&)>& test) const;

  const Settings& settings_;
  std::string socket_;
};

}  // namespace nvshim::installer
