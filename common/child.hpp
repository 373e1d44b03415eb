// Work in a child process, which may hang or crash without taking us with it.
#pragma once

#include <chrono>
#include <functional>

#include "common/fd.hpp"
#include "common/text.hpp"

namespace nvshim {

// Forks, and returns what `work` returns there. An Error that it throws is thrown again here.
// `name` is for messages.
std::string run_in_child(const std::string& name, std::chrono::seconds deadline,
                         const std::function<std::string()>& work);

// Forks, and returns what `work` has written by the time that it ends or the deadline passes.
std::string collect_from_child(std::chrono::seconds deadline,
                               const std::function<void(const Fd& output)>& work);

struct Command {
  std::string path;
  Strings arguments;  // without the program's name
  Strings environment;
  std::chrono::seconds deadline{30};
  std::function<void()> before_exec;  // runs in the child
};

struct Outcome {
  std::string output;
  std::string errors;
  std::string failure;  // is empty on success, or reads like "exited with status 1"
  int exit_status = 0;
};

// Runs a program with no input and collects what it prints. It is killed at the deadline.
Outcome run_program(const Command& command);

}  // namespace nvshim
