// nvidia-ctk-installer: the program of the GPU Operator's toolkit container.
#include <fcntl.h>
#include <sys/file.h>
#include <sys/signalfd.h>
#include <sys/stat.h>

#include <csignal>

#include "common/files.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "common/version.hpp"
#include "installer/engine.hpp"
#include "installer/toolkit.hpp"

namespace nvshim::installer {
namespace {

// The kernel holds the lock until we exit, however we do.
Fd lock_pid_file(const std::string& path) {
  make_folders(parent_path(path));
  while (true) {
    Fd file{::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0644)};
    if (!file) throw_errno("opening {}", printable(path));
    if (::flock(file.get(), LOCK_EX | LOCK_NB) < 0)
      throw Error{fmt::format("another installer holds {}", printable(path)),
                  Remedy{"wait for it to end"}};
    // The last holder may have removed the file just as we opened it.
    if (stat_of(file).st_nlink == 0) continue;
    if (::ftruncate(file.get(), 0) < 0) throw_errno("emptying {}", printable(path));
    write_all(file.get(), fmt::format("{}\n", ::getpid()), path);
    return file;
  }
}

// The signals wait until we read them, so that none can stop us between a change and its check.
Fd block_stop_signals() {
  sigset_t signals{};
  for (const int signal : {SIGHUP, SIGINT, SIGQUIT, SIGPIPE, SIGTERM})
    ::sigaddset(&signals, signal);
  ::sigprocmask(SIG_BLOCK, &signals, nullptr);
  Fd pending{::signalfd(-1, &signals, SFD_CLOEXEC)};
  if (!pending) throw_errno("waiting for signals");
  return pending;
}

void wait_for(const Fd& stop) {
  signalfd_siginfo received{};
  if (TEMP_FAILURE_RETRY(::read(stop.get(), &received, sizeof received)) < 0)
    throw_errno("waiting for signals");
}

void install_and_wait(const Settings& settings, const Fd& stop) {
  std::optional<Engine> engine;
  if (settings.registration) engine.emplace(settings);
  install_toolkit(settings, engine ? std::optional{engine->low_level_runtime()} : std::nullopt);
  if (engine) engine->register_handlers();
  remove_leftovers(settings);
  log::info("installed in " + printable(settings.toolkit_folder));
  if (!settings.waits) return;

  if (settings.nri)
    nri::serve(*settings.nri, stop);
  else
    wait_for(stop);

  // The programs and the spec stay, since running containers use them.
  if (engine) engine->unregister_handlers();
  if (!settings.hook_file.empty()) ::unlink(settings.hook_file.c_str());
  log::info("cleaned up");
}

int install(const commands::Arguments& args) {
  const Settings settings = read_settings(args);
  ::umask(022);
  const Fd stop = block_stop_signals();
  const Fd lock = lock_pid_file(settings.pid_file);
  try {
    install_and_wait(settings, stop);
  } catch (const engines::ManualEdit& edit) {
    commands::print(edit.lines);
    throw;
  }
  ::unlink(settings.pid_file.c_str());
  return 0;
}

}  // namespace
}  // namespace nvshim::installer

int main(int argc, char** argv) {
  using namespace nvshim;
  commands::Command program{
      .names = "nvidia-ctk-installer",
      .summary = "Install nvshim on this node from a container, and register it until told to stop",
      .example =
          "nvidia-ctk-installer --runtime containerd --cdi-enabled --driver-root / --no-daemon",
      .options = installer::options(),
      .run = installer::install,
      .version = "nvidia-ctk-installer version " NVSHIM_VERSION "\nimplementation: nvshim\n"};
  commands::add_standard_options(program, "TOOLKIT_DEBUG", "");
  return commands::run_main(program, argc, argv);
}
