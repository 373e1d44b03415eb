#include "runtime/runtime.hpp"

#include <unistd.h>

#include "common/files.hpp"
#include "common/limits.hpp"
#include "common/process.hpp"
#include "common/version.hpp"
#include "config/low_level_runtime.hpp"
#include "driver/prepare.hpp"
#include "oci-spec/command_line.hpp"
#include "planner/apply_plan.hpp"
#include "planner/plan.hpp"
#include "runtime/logging.hpp"

namespace nvshim::runtime {
namespace {

// The low-level runtime adds its own lines. Docker reads the last that has the word "version".
constexpr std::string_view version_banner =
    "NVIDIA Container Runtime version " NVSHIM_VERSION "\nimplementation: nvshim\nspec: 1.3.0\n\n";

std::string read_spec(const std::string& path) {
  try {
    return read_file(path, max_document_size);
  } catch (Error& error) {
    error.suggest("name the container's bundle with --bundle");
    throw;
  }
}

planner::Plan plan_and_log(const oci::Spec& spec, const config::LoadedConfig& loaded,
                           const std::string& container) {
  try {
    planner::Plan plan = planner::make_plan(planner::container_of(spec), loaded,
                                            {.load_driver = driver::load_driver});
    planner::log_notes(plan.notes, container);
    return plan;
  } catch (const planner::Refusal& refusal) {
    planner::log_notes(refusal.so_far.notes, container);
    throw;
  }
}

[[noreturn]] void create(const oci::CommandLine& command, const config::LoadedConfig& loaded,
                         const std::string& low_level_runtime, const Strings& arguments) {
  for (const std::string& warning : loaded.warnings) log::warning(warning);
  const std::string path = command.spec_path();
  const std::string original = read_spec(path);
  oci::Spec spec{original, path};

  const planner::Plan plan = plan_and_log(spec, loaded, printable(command.container_id));

  driver::provide_nodes(plan.host_nodes);
  driver::keep_dev_char_links(plan.edits.device_nodes);
  planner::apply_plan(plan, spec);

  if (spec.modified()) replace_file(path, spec.dump());
  try {
    exec(low_level_runtime, arguments);
  } catch (const Error&) {
    if (spec.modified()) replace_file(path, original);
    throw;
  }
}

}  // namespace

int run(int argc, char** argv, std::optional<config::Mode> forced_mode) {
  const Strings arguments(argv + std::min(argc, 1), argv + argc);
  const oci::CommandLine command = oci::parse_command_line(arguments);
  try {
    log_for_engine(command);
    config::LoadedConfig loaded = config::load_config(config::default_config_path());
    if (forced_mode) loaded.config.mode = *forced_mode;
    log_for_operator(command, loaded.config);

    if (command.version) write_all(STDOUT_FILENO, version_banner, "stdout");
    const std::string low_level_runtime = config::find_low_level_runtime(loaded);
    if (command.creates_container()) create(command, loaded, low_level_runtime, arguments);
    exec(low_level_runtime, arguments);
  } catch (const std::exception& error) {
    log::error(error.what());
    return 1;
  }
}

}  // namespace nvshim::runtime
