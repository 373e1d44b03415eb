#include "common/child.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>

#include "common/error.hpp"
#include "common/files.hpp"
#include "common/process.hpp"

namespace nvshim {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::size_t max_output = 64 * mebibyte;
// The child exits with this status after writing an exception's message to its second pipe.
constexpr int exception_status = 125;

// The end to read comes first.
std::pair<Fd, Fd> make_pipe() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) < 0) throw_errno("creating a pipe");
  return {Fd{ends[0]}, Fd{ends[1]}};
}

// Reads both pipes until they close. Returns false if the deadline or the size limit comes first.
bool drain(const Fd& output, const Fd& errors, Clock::time_point deadline, Outcome& into) {
  std::array<pollfd, 2> pipes{{{output.get(), POLLIN, 0}, {errors.get(), POLLIN, 0}}};
  std::array<char, 16384> buffer{};
  while (pipes[0].fd >= 0 || pipes[1].fd >= 0) {
    const auto left = (deadline - Clock::now()) / std::chrono::milliseconds{1};
    if (left <= 0 || into.output.size() + into.errors.size() > max_output) return false;
    if (::poll(pipes.data(), pipes.size(), static_cast<int>(left)) <= 0) continue;
    for (pollfd& pipe : pipes) {
      if (pipe.revents == 0) continue;
      const ssize_t count = TEMP_FAILURE_RETRY(::read(pipe.fd, buffer.data(), buffer.size()));
      std::string& text = &pipe == pipes.data() ? into.output : into.errors;
      if (count > 0)
        text.append(buffer.data(), static_cast<std::size_t>(count));
      else
        pipe.fd = -1;
    }
  }
  return true;
}

// This polls instead of blocking, because a process stuck inside a driver outlives even SIGKILL.
std::optional<int> reap(pid_t child, Clock::time_point deadline) {
  for (useconds_t pause = 20;; pause = std::min(2 * pause, 10000U)) {
    int status = 0;
    if (::waitpid(child, &status, WNOHANG) != 0) return status;
    if (Clock::now() > deadline) return std::nullopt;
    ::usleep(pause);
  }
}

Outcome fork_and_collect(std::chrono::seconds time_allowed,
                         const std::function<void(const Fd& output, const Fd& errors)>& body) {
  auto [output, childs_output] = make_pipe();
  auto [errors, childs_errors] = make_pipe();
  // If our parent left SIGCHLD ignored, the child's status would be lost.
  std::signal(SIGCHLD, SIG_DFL);
  const pid_t child = ::fork();
  if (child < 0 && errno == EAGAIN)
    throw Error{"cannot start a child process, because a limit on the number of tasks is reached",
                Remedy{"raise the container's pids limit, or the host's"}, EAGAIN};
  if (child < 0) throw_errno("starting a child process");
  if (child == 0) {
    try {
      ::prctl(PR_SET_PDEATHSIG, SIGKILL);
      body(childs_output, childs_errors);
      ::_exit(0);
    } catch (const std::exception& error) {
      [[maybe_unused]] const auto written =
          ::write(childs_errors.get(), error.what(), std::strlen(error.what()));
      ::_exit(exception_status);
    }
  }
  childs_output = Fd{};
  childs_errors = Fd{};

  Outcome outcome;
  const Clock::time_point deadline = Clock::now() + time_allowed;
  const auto status =
      drain(output, errors, deadline, outcome) ? reap(child, deadline) : std::nullopt;
  if (!status) {
    outcome.failure = Clock::now() + std::chrono::milliseconds{1} < deadline
                          ? "printed too much"
                          : fmt::format("did not finish within {} s", time_allowed.count());
    ::kill(child, SIGKILL);
    reap(child, Clock::now() + std::chrono::seconds{1});
  } else if (WIFSIGNALED(*status)) {
    outcome.failure = fmt::format("terminated with signal {}", WTERMSIG(*status));
  } else if (*status != 0) {
    outcome.exit_status = WEXITSTATUS(*status);
    outcome.failure = fmt::format("exited with status {}", outcome.exit_status);
  }
  return outcome;
}

}  // namespace

std::string run_in_child(const std::string& name, std::chrono::seconds deadline,
                         const std::function<std::string()>& work) {
  Outcome outcome = fork_and_collect(
      deadline, [&](const Fd& output, const Fd&) { write_all(output.get(), work(), "a pipe"); });
  if (outcome.exit_status == exception_status) throw Error{outcome.errors};
  if (!outcome.failure.empty()) throw Error{name + " " + outcome.failure};
  return std::move(outcome.output);
}

std::string collect_from_child(std::chrono::seconds deadline,
                               const std::function<void(const Fd& output)>& work) {
  const auto body = [&](const Fd& output, const Fd&) {
    // If it is stuck for good, it must not keep our caller waiting for the end of our output.
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO})
      if (stream != output.get()) ::close(stream);
    work(output);
  };
  return fork_and_collect(deadline, body).output;
}

Outcome run_program(const Command& command) {
  return fork_and_collect(command.deadline, [&](const Fd& output, const Fd& errors) {
    const Fd nothing{::open("/dev/null", O_RDONLY | O_CLOEXEC)};
    ::dup2(nothing.get(), STDIN_FILENO);
    ::dup2(output.get(), STDOUT_FILENO);
    ::dup2(errors.get(), STDERR_FILENO);
    if (command.before_exec) command.before_exec();
    // A change of user clears the death signal, and a hanging program would outlive us.
    ::prctl(PR_SET_PDEATHSIG, SIGKILL);
    exec(command.path, command.arguments, &command.environment);
  });
}

}  // namespace nvshim
