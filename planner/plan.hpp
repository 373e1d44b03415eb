// Decides what a container gets, and why. It reads the host and changes nothing.
#pragma once

#include <functional>
#include <optional>

#include "cdi-lib/spec.hpp"
#include "config/config.hpp"
#include "driver/nodes.hpp"
#include "planner/container.hpp"
#include "planner/hook_work.hpp"
#include "planner/notes.hpp"
#include "planner/requests.hpp"

namespace nvshim::planner {

using config::Config;
using config::LoadedConfig;

struct Plan {
  std::string mode;  // "auto" only without a request
  std::string mode_reason;
  Requests requests;  // those that are granted
  Notes notes;

  // What the host must have first.
  driver::Nodes host_nodes;

  // What goes into config.json.
  cdi::Edits edits;
  std::vector<oci::DeviceRule> device_rules;  // for nodes that are not among the edits
  bool removes_legacy_hook = false;           // any but the one among the edits
  // What an earlier injection from a stale spec may have left there.
  Strings stale_mount_sources;
  std::vector<oci::DeviceRule> stale_device_rules;

  // What the prestart hook does.
  std::optional<HookWork> hook_work;
};

struct Refusal : Error {
  Refusal(const Error& error, Plan plan) : Error{error}, so_far{std::move(plan)} {}
  Plan so_far;
};

struct Caller {
  bool is_hook = false;
  // Runs just before the driver is first read, if `load-kmods` is on. Empty for a dry run, which
  // does not fill the NVML cache either.
  std::function<void(const driver::Options&, Capabilities)> load_driver;
};

// Throws a Refusal if the container asks for something that it may have and cannot get.
Plan make_plan(const Container& container, const LoadedConfig& loaded, const Caller& caller = {});

driver::Options driver_options(const Config& config);
// Absolute. A bare name is looked for beside this program, then on PATH.
std::string hook_program_path(const std::string& name);
// The one that live discovery uses.
std::string cdi_hook_program(const Config& config);

}  // namespace nvshim::planner
