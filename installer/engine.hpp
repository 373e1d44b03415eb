// Changing the engine's configuration and restarting it, without leaving it down.
#pragma once

#include "engines/registration.hpp"
#include "installer/host_view.hpp"
#include "installer/restart.hpp"

namespace nvshim::installer {

using namespace engines;

class Engine {
 public:
  // Works out and checks the change, and makes none.
  explicit Engine(const Settings& settings);

  const std::optional<std::string>& low_level_runtime() const { return planned_.default_program; }
  // Both restart the engine only if its files change. If it does not come back, the old files do.
  void register_handlers() const;
  void unregister_handlers() const;

 private:
  // A failure to restart, and whether the engine then runs on the old files.
  struct FailedRestart {
    std::string cause;
    Failure still_down;
  };

  Registration registration(bool as_default) const;
  void apply(const Change& change, const Expected& expected, std::string_view occasion) const;
  // These need the host's root as ours.
  std::optional<FailedRestart> try_out(const Change& change, const Expected& expected,
                                       bool was_pending) const;
  void write(const Change& change) const;

  const Settings& settings_;
  HostView host_;
  Daemon daemon_;
  // A file that exists from before the engine's files change until it is known to run on them, so
  // that the next installer finishes what a killed one began.
  std::string pending_mark_;
  Change planned_;
};

}  // namespace nvshim::installer
