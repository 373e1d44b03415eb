#include "installer/nri/connection.hpp"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <algorithm>
#include <span>

#include "common/error.hpp"

namespace nvshim::nri {
namespace {

constexpr std::chrono::seconds send_time{5};

// False if the deadline came first.
bool poll_until(std::span<pollfd> watched, Deadline deadline) {
  for (;;) {
    int timeout = -1;
    if (deadline) {
      const auto left = std::chrono::ceil<std::chrono::milliseconds>(*deadline - Clock::now());
      timeout = std::max(0, static_cast<int>(left.count()));
    }
    const int ready = ::poll(watched.data(), watched.size(), timeout);
    if (ready >= 0) return ready > 0;
    if (errno != EINTR) throw_errno("cannot wait for the engine");
  }
}

// Non-blocking, since connect would wait for ever on an engine that has stopped accepting.
Fd dial(const std::string& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  if (path.empty() || path.size() >= sizeof address.sun_path)
    throw Error{fmt::format("a socket's path must have 1 to {} bytes", sizeof address.sun_path - 1),
                Remedy{"correct NRI_SOCKET"}};
  path.copy(address.sun_path, path.size());
  Fd socket{::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)};
  if (!socket || ::connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) < 0)
    throw_errno("cannot connect");
  return socket;
}

bool should_retry() { return errno == EAGAIN || errno == EINTR; }

}  // namespace

bool is_stopped(const Fd& stop, std::chrono::milliseconds time) {
  pollfd watched[] = {{.fd = stop.get(), .events = POLLIN}};
  return poll_until(watched, Clock::now() + time);
}

Connection::Connection(const std::string& path, const Fd& stop)
    : socket_{dial(path)}, stop_{stop} {}

bool Connection::wait_for(short event, Deadline deadline) const {
  pollfd watched[] = {{.fd = stop_.get(), .events = POLLIN},
                      {.fd = socket_.get(), .events = event}};
  // The clock is read as well, or a peer that keeps sending would never be late.
  if (!poll_until(watched, deadline) || (deadline && Clock::now() > *deadline))
    throw Error{"the engine did not respond in time", Remedy{"see the engine's log"}};
  return watched[0].revents == 0;
}

void Connection::send(const Frame& frame) {
  const std::string bytes = encode_frame(frame);
  const auto deadline = Clock::now() + send_time;
  for (std::string_view rest = bytes; !rest.empty() && wait_for(POLLOUT, deadline);) {
    // SIGPIPE would end the installer, when the engine is only restarting.
    const ssize_t sent = ::send(socket_.get(), rest.data(), rest.size(), MSG_NOSIGNAL);
    if (sent < 0 && !should_retry()) throw_errno("cannot write to the engine");
    if (sent > 0) rest.remove_prefix(static_cast<std::size_t>(sent));
  }
}

std::vector<Frame> Connection::receive(Deadline deadline) {
  if (!wait_for(POLLIN, deadline)) return {};
  char buffer[65536];
  const ssize_t size = ::read(socket_.get(), buffer, sizeof buffer);
  if (size == 0) throw Error{"the engine closed the connection"};
  if (size > 0) return reader_.feed({buffer, static_cast<std::size_t>(size)});
  if (!should_retry()) throw_errno("cannot read from the engine");
  return {};
}

}  // namespace nvshim::nri
