#include "installer/engine.hpp"

#include <nlohmann/json.hpp>

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "config/low_level_runtime.hpp"
#include "installer/toolkit.hpp"

namespace nvshim::installer {
namespace {

void check_writable(const Change& change) {
  for (const FileEdit& edit : change.edits) {
    const std::string folder = nearest_folder(parent_path(edit.path));
    require(edit.before == edit.after || ::access(folder.c_str(), W_OK) == 0,
            printable(folder) + " is not writable",
            "mount it, and give its files' paths in RUNTIME_CONFIG and RUNTIME_DROP_IN_CONFIG");
  }
}

// A bare name may be on the engine's PATH, which we cannot see.
void check_low_level_runtime(const config::Config& config) {
  if (!std::ranges::all_of(config.runtimes,
                           [](const std::string& name) { return name.starts_with('/'); }))
    return;
  try {
    config::find_low_level_runtime({.config = config});
  } catch (const Error& error) {
    require(false, error.cause(), "correct NVIDIA_CONTAINER_RUNTIME_RUNTIMES");
  }
}

bool names_docker_default(const Contents& text) {
  return !Editor{Syntax::json, text.value_or(""), "daemon.json"}.get({"default-runtime"}).is_null();
}

}  // namespace

Engine::Engine(const Settings& settings)
    : settings_{settings},
      host_{settings},
      daemon_{settings, host_.socket},
      pending_mark_{join_path(settings.toolkit_folder, ".restart-pending")} {
  const bool is_pending = exists(pending_mark_);
  host_.visit([&] {
    check_low_level_runtime(settings.config);
    planned_ = register_with(settings.engine, registration(settings.sets_default));
    check_writable(planned_);
    if (is_pending || !planned_.is_empty()) daemon_.check_can_restart(is_pending);
  });
}

Registration Engine::registration(bool as_default) const {
  const std::string runtime = join_path(settings_.toolkit_folder, "nvidia-container-runtime");
  Registration result{
      .config = host_.config,
      .executable = settings_.executable,
      .handlers = {{"nvidia-cdi", runtime + ".cdi"}, {"nvidia-legacy", runtime + ".legacy"}},
      .default_handler = as_default ? settings_.handler_name : "",
      .enable_cdi = settings_.enables_engine_cdi && settings_.engine != "crio",
      .passed_annotations = settings_.passed_annotations,
      .ask_running_engine = settings_.asks_running_engine,
      .may_go_unanswered = settings_.falls_back_on_files,
      .replaces_earlier = true};
  // Naming one of those two only chooses the default.
  const bool is_taken =
      std::ranges::count(result.handlers, settings_.handler_name, &Handler::name) > 0;
  result.handlers.insert(result.handlers.begin(),
                         {is_taken ? "nvidia" : settings_.handler_name, runtime});
  // The operator names the usual drop-in even on k3s, k0s and MicroK8s, which have their own.
  if (settings_.engine != "docker" && host_.drop_in != containerd_drop_in)
    result.drop_in = host_.drop_in;
  return result;
}

void Engine::register_handlers() const {
  for (const std::string& warning : planned_.warnings) log::warning(warning);
  host_.visit([&] { remove_half_written(parent_path(planned_.anchor)); });
  if (planned_.is_empty() && !exists(pending_mark_))
    return log::info(settings_.engine + " is configured already, and is not restarted");
  apply(planned_, {.handler = settings_.handler_name}, "with the new configuration");
}

void Engine::unregister_handlers() const {
  Change removal;
  bool is_stopped = false;
  host_.visit([&] {
    // CRI-O cannot manage a running container whose handler is gone, so it only loses the default.
    removal = settings_.engine == "crio" ? register_with_crio(registration(false))
                                         : unregister_from(settings_.engine, registration(false));
    // As when the node shuts down. It reads the files when it next starts.
    is_stopped = settings_.restart_mode != RestartMode::none && !daemon_.health().listens;
    if (is_stopped) commit(removal);
  });
  for (const std::string& warning : removal.warnings) log::warning(warning);
  if (is_stopped) return log::warning(settings_.engine + " is not running, and is not restarted");
  if (!removal.is_empty()) apply(removal, {}, "without our handlers");
}

void Engine::apply(const Change& change, const Expected& expected,
                   std::string_view occasion) const {
  // The mark is written from outside, since the host's own view of it is read-only.
  const bool was_pending = exists(pending_mark_);
  replace_file(pending_mark_, "", {.durable = true});
  std::optional<FailedRestart> failed_restart;
  host_.visit([&] { failed_restart = try_out(change, expected, was_pending); });
  if (!failed_restart || !failed_restart->still_down) ::unlink(pending_mark_.c_str());
  if (!failed_restart) return;

  const auto& [cause, still_down] = *failed_restart;
  throw Error{fmt::format("{} did not come back {}: {}; its old files are restored, and it {}",
                          settings_.engine, occasion, cause,
                          still_down ? "is still down: " + *still_down : "is running again"),
              Remedy{still_down ? "start it by hand, and check that a supervisor restarts it"
                                : "correct what it reports"}};
}

std::optional<Engine::FailedRestart> Engine::try_out(const Change& change, const Expected& expected,
                                                     bool was_pending) const {
  const Change way_back = reversal(change);
  write(change);
  const Failure failure = daemon_.restart(expected);
  if (!failure) return std::nullopt;
  // Files that the engine has not been seen to start on are nothing to go back to.
  write(was_pending || change.repairs ? undo(change.anchor) : way_back);
  return FailedRestart{*failure, daemon_.revive()};
}

void Engine::write(const Change& change) const {
  // A Docker that reloads keeps its default runtime until the file names another, even when that
  // runtime is gone and every container fails. So the file names runc for a moment first.
  if (settings_.engine == "docker" && settings_.restart_mode == RestartMode::signal)
    for (const FileEdit& edit : change.edits) {
      if (!names_docker_default(edit.before) || names_docker_default(edit.after)) continue;
      Editor file{Syntax::json, edit.before.value_or(""), edit.path};
      file.set({"default-runtime"}, "runc");
      const Change reset{.anchor = change.anchor,
                         .edits = {{edit.path, Syntax::json, edit.before, file.text()}}};
      const Change way_back = reversal(reset);
      commit(reset);
      if (const Failure failure = daemon_.restart({.default_handler = "runc"}))
        log::warning("docker did not take runc as its default: " + *failure);
      commit(way_back);
    }
  commit(change);
}

}  // namespace nvshim::installer
