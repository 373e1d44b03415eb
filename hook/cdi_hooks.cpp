#include "hook/cdi_hooks.hpp"

#include "common/log.hpp"
#include "common/paths.hpp"
#include "driver/edits.hpp"
#include "hook/rootfs/entering.hpp"
#include "hook/rootfs/executor.hpp"

namespace nvshim::hook {
namespace {

using commands::Arguments;
using commands::UsageError;
using planner::Operations;

struct SpecFile {
  std::string path;
  std::string text;
  runtime::HookFacts facts;
};

SpecFile read_spec_file(const oci::State& state) {
  SpecFile file{spec_path_of(state)};
  file.text = read_file(file.path, max_document_size);
  auto left = runtime::find_hook_facts(file.path, file.text);
  file.facts = left ? std::move(*left) : runtime::hook_facts_of({file.text, file.path});
  return file;
}

// Without config.json we can still work, though we know nothing of the container's volumes.
Rootfs rootfs_without_spec(const oci::State& state, const Error& fault) {
  if (!state.root.empty()) return {path_from(state.bundle, state.root), ""};
  // In a user namespace the bundle may be closed to us. runc starts us in the root folder.
  if (fault.error_number() == EACCES && exists("proc/self")) return {".", ""};
  throw Error{fault};
}

void run_hook(const oci::State& state, Operations operations, bool joins) {
  const auto bundle = result_of([&] { return read_spec_file(state); });
  if (bundle.fault && !joins) return execute(operations, rootfs_without_spec(state, *bundle.fault));
  const SpecFile& file = bundle.or_throw();
  const std::string root = state.root.empty() ? file.facts.root_path : state.root;
  if (root.empty()) throw Error{"the container's config.json has no root.path"};

  // A choice that the image holds is then an earlier start's, and may not suit this host.
  const auto update = std::ranges::find_if(operations, [](const planner::Operation& operation) {
    return std::holds_alternative<planner::UpdateLibraryCache>(operation);
  });
  if (update != operations.end() && file.facts.leaves_libcuda_unchosen)
    operations.insert(update, planner::ChooseLibcuda{});
  const Rootfs rootfs = rootfs_of(file.facts, path_from(state.bundle, root), [&] {
    return oci::Spec{file.text, file.path}.mounts();
  });
  if (joins && state.pid <= 0)
    throw Error{"container error: the state has no pid",
                Remedy{"use --join only in a createRuntime hook"}};
  joins ? execute_in(state.pid, operations, rootfs) : execute(operations, rootfs);
}

Operations create_symlinks(const Arguments& args) {
  Operations operations;
  for (const std::string& value : args.values("link")) {
    // A comma may separate two links, or be part of a name.
    const Strings pieces = split_list(value);
    const bool is_list = std::ranges::all_of(
        pieces, [](const std::string& piece) { return cut(piece, "::").has_value(); });
    for (const std::string& link : is_list ? pieces : Strings{value}) {
      const auto halves = cut(link, "::");
      if (!halves || halves->first.empty() || halves->second.empty() || cut(halves->second, "::"))
        throw UsageError{fmt::format("invalid symlink specification {}", printable(link)),
                         Remedy{"write TARGET::LINK"}};
      operations.emplace_back(
          planner::CreateLink{{std::string{halves->second}}, std::string{halves->first}});
    }
  }
  return operations;
}

Operations change_modes(const Arguments& args) {
  const auto mode = parse_integer<mode_t>(args.value("mode"), 8);
  if (!mode || *mode > 07777)
    throw UsageError{fmt::format("--mode {} is not a mode", printable(args.value("mode"))),
                     Remedy{"write it in octal, as in 755"}};
  Operations operations;
  for (const std::string& path : args.list("path"))
    operations.emplace_back(planner::ChangeMode{path, *mode});
  return operations;
}

Operations update_ldcache(const Arguments& args) {
  planner::UpdateLibraryCache update;
  for (const std::string& folder : args.list("folder")) update.folders.push_back({folder});
  return {update};
}

Operations choose_libcuda(const Arguments& args) {
  return {planner::ChooseLibcuda{
      args.value("host-driver-version"), args.value("host-cuda-version"),
      args.value("cuda-compat-container-root", planner::ChooseLibcuda{}.folder)}};
}

// Is called with a hook's arguments, and with the function that reads its operations from them.
using Consumer = std::function<void(const Arguments&, Operations (*)(const Arguments&))>;

std::vector<commands::Command> hook_commands(const Consumer& consume);

Operations parse_hook(const Strings& words) {
  Operations operations;
  const auto keep = [&](const Arguments& args, auto read) { operations = read(args); };
  commands::dispatch({.names = "nvidia-cdi-hook", .subcommands = hook_commands(keep)}, words);
  return operations;
}

Operations steps(const Arguments& args) {
  Operations operations;
  Strings step;
  for (const std::string& word : args.operands) {
    if (word == driver::step_separator)
      append(operations, parse_hook(std::exchange(step, {})));
    else
      step.push_back(word);
  }
  append(operations, parse_hook(step));
  return operations;
}

std::vector<commands::Command> hook_commands(const Consumer& consume) {
  const auto hook = [&](commands::Command command, Operations (*read)(const Arguments&)) {
    command.options.push_back(
        {"container-spec", "FILE", "Read the container's state from FILE, not stdin"});
    command.run = [consume, read](const Arguments& args) {
      consume(args, read);
      return 0;
    };
    return command;
  };
  return {
      hook({.names = "update-ldcache",
            .summary = "Write the container's ld.so.cache and SONAME links",
            .example = "nvidia-cdi-hook update-ldcache --folder /usr/lib64 <state.json",
            .options = {{"folder", "FOLDER",
                         "A folder of driver libraries in the container; may be repeated"},
                        commands::ignored("ldconfig-path", "FILE", "no ldconfig is run")}},
           update_ldcache),
      hook({.names = "create-symlinks",
            .summary = "Create symbolic links in the container",
            .example = "nvidia-cdi-hook create-symlinks --link libcuda.so.1::/usr/lib64/libcuda.so "
                       "<state.json",
            .options = {{"link", "TARGET::LINK", "A link to create; may be repeated"}}},
           create_symlinks),
      hook({.names = "enable-cuda-compat",
            .summary = "Prefer the image's libcuda if it is newer than the host's",
            .example =
                "nvidia-cdi-hook enable-cuda-compat --host-driver-version 550.54.15 <state.json",
            .options =
                {{"host-driver-version", "VERSION", "The host's driver, such as 550.54.15"},
                 {"host-cuda-version", "VERSION", "The CUDA version of that driver, such as 12.4"},
                 {"cuda-compat-container-root", "FOLDER", "Default: /usr/local/cuda/compat"}}},
           choose_libcuda),
      hook({.names = "disable-device-node-modification",
            .summary = "Stop driver libraries from creating device nodes",
            .example = "nvidia-cdi-hook disable-device-node-modification <state.json"},
           [](const Arguments&) { return Operations{planner::DisableNodeCreation{}}; }),
      hook({.names = "update-application-profile",
            .summary = "Keep EGL to the container's own GPUs",
            .example = "nvidia-cdi-hook update-application-profile <state.json"},
           [](const Arguments&) { return Operations{planner::WriteEglProfile{}}; }),
      hook({.names = "chmod",
            .summary = "Set the mode of paths in the container",
            .example = "nvidia-cdi-hook chmod --mode 755 --path /dev/dri <state.json",
            .options = {{"mode", "OCTAL", "The mode"},
                        {"path", "PATH", "A path; a missing one is skipped"}}},
           change_modes),
      hook({.names = driver::steps_hook,
            .summary = "Run several of these hooks in one process",
            .operands = "-- HOOK [OPTION...] [--then HOOK [OPTION...]]...",
            .example = "nvidia-cdi-hook steps -- update-ldcache --then update-application-profile "
                       "<state.json",
            .options = {{"join", "",
                         "Running as a createRuntime hook, outside the container's namespaces"}}},
           steps),
  };
}

// A spec from a newer toolkit may name a hook that we lack. The container is better off started.
int skip_unknown_hook(const Arguments& args) {
  log::warning(
      args.operands.empty()
          ? "no CDI hook specified; see --help"
          : fmt::format("unsupported CDI hook {} is skipped; see --help for those there are",
                        printable(args.operands[0])));
  return 0;
}

}  // namespace

commands::Command cdi_hooks_command(std::string_view names) {
  std::vector<commands::Command> subcommands = hook_commands([](const Arguments& args, auto read) {
    const oci::State state = read_state(args.value("container-spec"));
    run_hook(state, read(args), args.declared.contains("join") && args.on("join"));
  });
  subcommands.push_back({.names = "noop",
                         .summary = "Do nothing",
                         .example = "nvidia-cdi-hook noop",
                         .run = [](const Arguments&) { return 0; }});
  return {
      .names = names,
      .summary = "Run one of the hooks that CDI specs name, in a container that is being created",
      .operands = "[OPTION...]",
      .example = "nvidia-cdi-hook update-ldcache --folder /usr/lib64 <state.json",
      .run = skip_unknown_hook,
      .subcommands = std::move(subcommands)};
}

Operations operations_of(const oci::Hook& hook) {
  const auto names_hook = [](const std::string& word) {
    return word == driver::steps_hook || contains(driver::hook_names, word);
  };
  Strings words{std::ranges::find_if(hook.args, names_hook), hook.args.end()};
  // The hook program takes these at every level. They change only what is logged or printed.
  std::erase_if(words, [](const std::string& word) {
    return contains(Strings{"--debug", "-d", "--quiet", "--help", "-h"}, word);
  });
  return words.empty() ? Operations{} : parse_hook(words);
}

}  // namespace nvshim::hook
