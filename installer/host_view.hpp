// Seeing the host as its engine does, from inside the installer's container.
#pragma once

#include "common/fd.hpp"
#include "installer/settings.hpp"

namespace nvshim::installer {

// An engine's files name each other by host paths, and its program runs only on the host. The
// operator mounts the host read-only, and the few folders that we may write elsewhere. In a mount
// namespace of our own, this puts those folders back in their places.
class HostView {
 public:
  // Without a host root, we are taken to be on the host already.
  explicit HostView(const Settings& settings);

  // Runs `work` with the host's root as ours.
  void visit(const std::function<void()>& work) const;

  // As they are during a visit.
  std::string config;
  std::string drop_in;
  std::string socket;

 private:
  // Mounts the folder of `here` where the host has it, or else at /tmp/`spare_name`. Returns the
  // file's path during a visit.
  std::string place(const std::string& here, const Strings& likely_places,
                    const std::string& spare_name) const;

  std::string host_root_;
};

}  // namespace nvshim::installer
