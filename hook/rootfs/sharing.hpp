// LXC, enroot and `podman --rootfs` can run several containers on one root folder. A file that we
// replace there is replaced for all of them, and a mount that another has on it comes off.
#pragma once

#include "common/confined_root.hpp"

namespace nvshim::hook {

// While this lives, no other hook works on the root folder.
class RootfsTurn {
 public:
  // Waits for its turn, and notes on the folder that this container uses it. `container` is its
  // first process, or 0 if we descend from that.
  RootfsTurn(const ConfinedRoot& root, pid_t container);

  // Whether another container that we have prepared is still running on the folder.
  bool is_shared() const { return is_shared_; }

 private:
  Fd folder_;
  bool is_shared_ = false;
};

}  // namespace nvshim::hook
