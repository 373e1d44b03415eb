// Times commands in turn, so that drift in the machine's speed hits them all alike.
// Usage: stopwatch ROUNDS COPIES -- COMMAND... [-- COMMAND...]...
// Each command is started COPIES times at once. A word that ends in {} gets the copy's number in
// place of that, but for the first copy, where it gets nothing.
// Prints, for each command, the median and the 99th percentile of its time in microseconds, and its
// peak memory in KiB. A step that needs no timing, such as resetting a bundle, is a command whose
// line is ignored.
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <chrono>
#include <cstdio>

#include "common/error.hpp"
#include "common/text.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using nvshim::Strings;

struct Command {
  Strings words;
  std::vector<std::int64_t> microseconds;
  long peak_kib = 0;
};

pid_t start(Strings words, int copy) {
  std::vector<char*> argv;
  for (std::string& word : words) {
    if (word.ends_with("{}"))
      word.replace(word.size() - 2, 2, copy == 0 ? "" : std::to_string(copy));
    argv.push_back(word.data());
  }
  argv.push_back(nullptr);
  const pid_t child = ::fork();
  if (child != 0) return child;
  ::dup2(STDERR_FILENO, STDOUT_FILENO);
  ::execvp(argv[0], argv.data());
  ::_exit(127);
}

// All copies are timed from one moment, so a copy that waits for a processor to start it counts.
bool time_once(Command& command, int copies) {
  const Clock::time_point began = Clock::now();
  for (int copy = 0; copy < copies; ++copy)
    if (start(command.words, copy) < 0) return false;
  for (int copy = 0; copy < copies; ++copy) {
    int status = 0;
    rusage usage{};
    if (::wait4(-1, &status, 0, &usage) < 0 || status != 0) return false;
    command.microseconds.push_back((Clock::now() - began) / std::chrono::microseconds{1});
    command.peak_kib = std::max(command.peak_kib, usage.ru_maxrss);
  }
  return true;
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 5 || std::string_view{argv[3]} != "--") return 2;
  const int rounds = nvshim::parse_integer<int>(argv[1]).value_or(0);
  const int copies = nvshim::parse_integer<int>(argv[2]).value_or(0);
  if (rounds < 1 || copies < 1) return 2;
  std::vector<Command> commands;
  for (int i = 3; i < argc; ++i) {
    if (std::string_view{argv[i]} == "--")
      commands.emplace_back();
    else
      commands.back().words.emplace_back(argv[i]);
  }

  for (int round = 0; round < rounds; ++round)
    for (Command& command : commands)
      if (!time_once(command, copies)) {
        fmt::print(stderr, "stopwatch: {} failed\n", command.words.at(0));
        return 1;
      }
  for (auto& [words, times, peak_kib] : commands) {
    std::ranges::sort(times);
    fmt::print("{} {} {}\n", times[times.size() / 2], times[(times.size() * 99 + 99) / 100 - 1],
               peak_kib);
  }
  return 0;
}
