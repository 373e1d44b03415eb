// What the installer is told, by the GPU Operator's variables or by flags.
#pragma once

#include <chrono>
#include <string>

#include "common/commands.hpp"
#include "config/config.hpp"
#include "installer/nri/plugin.hpp"

namespace nvshim::installer {

enum class RestartMode { signal, systemd, none };

// A path "here" is as the installer's own container has it mounted.
struct Settings {
  std::string toolkit_folder;  // the same here and on the host
  std::string pid_file;
  bool waits = true;

  std::string driver_root;
  std::string driver_root_here;
  std::string dev_root;
  std::string dev_root_here;
  bool creates_nodes = true;
  bool writes_spec = false;
  std::string spec_folder;
  std::string spec_kind;

  std::string host_root;  // empty if we run on the host itself

  // At most one of these three is set.
  bool registers_handlers = false;
  std::string hook_file;
  std::optional<nri::Settings> nri;

  // For registering handlers.
  std::string engine;  // docker, containerd or crio
  std::string config_here;
  std::string drop_in_here;
  std::string drop_in_on_host;
  Strings source_files;
  bool asks_running_engine = false;
  bool falls_back_on_files = false;
  std::string executable;
  std::string socket_here;
  RestartMode restart_mode = RestartMode::none;
  std::chrono::seconds restart_timeout{};
  std::string handler_name;
  bool sets_default = true;
  bool enables_engine_cdi = false;
  Strings passed_annotations;

  config::Config config;
  bool has_runtimes = false;  // config.runtimes was args
};

std::vector<commands::Option> options();
// Refuses settings that can never work, and says which.
Settings read_settings(const commands::Arguments& args);
// Such a refusal, for checks that come before any change.
void require(bool works, const std::string& problem, const std::string& remedy);
// `path`, or the closest folder above it that exists.
std::string nearest_folder(std::string path);

}  // namespace nvshim::installer
