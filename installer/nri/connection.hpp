// Frames over the engine's socket. No wait outlasts `stop` becoming readable.
#pragma once

#include <chrono>
#include <optional>

#include "common/fd.hpp"
#include "installer/nri/frames.hpp"

namespace nvshim::nri {

using Clock = std::chrono::steady_clock;
using Deadline = std::optional<Clock::time_point>;

// Waits up to `time` for `stop`.
bool is_stopped(const Fd& stop, std::chrono::milliseconds time = {});

class Connection {
 public:
  // `stop` must outlive the connection.
  Connection(const std::string& path, const Fd& stop);

  // Both give up quietly when stopped, and throw when the engine has gone or is late.
  void send(const Frame& frame);
  // The frames that one read completes, which may be none.
  std::vector<Frame> receive(Deadline deadline);

 private:
  // False if stopped.
  bool wait_for(short event, Deadline deadline) const;

  Fd socket_;
  const Fd& stop_;
  FrameReader reader_;
};

}  // namespace nvshim::nri
