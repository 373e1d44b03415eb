#include "hook/cdi_hooks.hpp"

#include "common/limits.hpp"
#include "common/log.hpp"
#include "common/paths.hpp"
#include "driver/edits.hpp"
#include "driver/procfs.hpp"
#include "hook/ldcache/cuda_compat.hpp"
#include "hook/ldcache/library_cache.hpp"
#include "hook/rootfs/application_profile.hpp"
#include "hook/rootfs/entering.hpp"

namespace nvshim::hook {
namespace {

using commands::Arguments;
using commands::UsageError;

struct Rootfs {
  std::string path;
  std::string label;
  std::vector<oci::Mount> mounts;
};

Rootfs find_rootfs(const oci::State& state) {
  try {
    const oci::Spec spec = read_bundle(state);
    const std::string root = state.root.empty() ? spec.root_path() : state.root;
    if (root.empty()) throw Error{"the container's config.json has no root.path"};
    return {path_from(state.bundle, root), spec.mount_label(), spec.mounts()};
  } catch (const Error& error) {
    if (!state.root.empty()) return {path_from(state.bundle, state.root), ""};
    // In a user namespace the bundle may be closed to us. runc starts us in the root folder.
    if (error.error_number() == EACCES && exists("proc/self")) return {".", ""};
    throw;
  }
}

void create_symlinks(Mounts& container, const Arguments& args) {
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
      skip_if_read_only("create the link " + printable(halves->second), [&] {
        container.allow_volume_at(std::string{halves->second});
        container.root().link(std::string{halves->second}, std::string{halves->first});
      });
    }
  }
}

void change_modes(Mounts& container, const Arguments& args) {
  const auto mode = parse_integer<mode_t>(args.value("mode"), 8);
  if (!mode || *mode > 07777)
    throw UsageError{fmt::format("--mode {} is not a mode", printable(args.value("mode"))),
                     Remedy{"write it in octal, as in 755"}};
  for (const std::string& path : args.list("path"))
    skip_if_read_only("change the mode of " + printable(path),
                      [&] { container.change_mode(path, *mode); });
}

void update_ldcache(Mounts& container, const Arguments& args) {
  update_library_cache(container, args.list("folder"));
}

void choose_libcuda(Mounts& container, const Arguments& args) {
  enable_cuda_compat(container, {args.value("host-driver-version"), args.value("host-cuda-version"),
                                 args.value("cuda-compat-container-root", CudaCompat{}.folder)});
}

void disable_node_modification(Mounts& container, const Arguments& /*args*/) {
  const std::string path = join_path(driver::proc_folder, "params");
  const std::string params = container.root().read(path, mebibyte).value_or("");
  if (const std::string changed = driver::without_node_modification(params); changed != params)
    skip_if_read_only("cover " + path, [&] { container.cover_file(path, changed); });
}

void update_profile(Mounts& container, const Arguments& /*args*/) {
  skip_if_read_only("write the application profile",
                    [&] { write_application_profile(container, gpu_minors_in(container.root())); });
}

constexpr commands::Option state_option{"container-spec", "FILE",
                                        "Read the container's state from FILE, not stdin"};

Rootfs rootfs_named_by(const Arguments& args) {
  return find_rootfs(read_state(args.value("container-spec")));
}

std::vector<commands::Command> hook_commands(const std::function<Rootfs(const Arguments&)>& find) {
  const auto hook = [&](std::string_view name, std::string_view summary, std::string_view example,
                        std::vector<commands::Option> options,
                        void (*action)(Mounts&, const Arguments&)) {
    options.push_back(state_option);
    return commands::Command{.names = name,
                             .summary = summary,
                             .example = example,
                             .options = std::move(options),
                             .run = [find, action](const Arguments& args) {
                               const auto [path, label, mounts] = find(args);
                               ConfinedRoot root = open_rootfs(path, label);
                               Mounts container{root, label, mounts};
                               action(container, args);
                               return 0;
                             }};
  };
  return {
      hook("update-ldcache", "Write the container's ld.so.cache and SONAME links",
           "nvidia-cdi-hook update-ldcache --folder /usr/lib64 <state.json",
           {{"folder", "FOLDER", "A folder of driver libraries in the container; may be repeated"},
            {"ldconfig-path", "FILE", "Ignored: no ldconfig is run"}},
           update_ldcache),
      hook("create-symlinks", "Create symbolic links in the container",
           "nvidia-cdi-hook create-symlinks --link libcuda.so.1::/usr/lib64/libcuda.so "
           "<state.json",
           {{"link", "TARGET::LINK", "A link to create; may be repeated"}}, create_symlinks),
      hook("enable-cuda-compat", "Prefer the image's libcuda if it is newer than the host's",
           "nvidia-cdi-hook enable-cuda-compat --host-driver-version 550.54.15 <state.json",
           {{"host-driver-version", "VERSION", "The host's driver, such as 550.54.15"},
            {"host-cuda-version", "VERSION", "The CUDA version of that driver, such as 12.4"},
            {"cuda-compat-container-root", "FOLDER", "Default: /usr/local/cuda/compat"}},
           choose_libcuda),
      hook("disable-device-node-modification", "Stop driver libraries from creating device nodes",
           "nvidia-cdi-hook disable-device-node-modification <state.json", {},
           disable_node_modification),
      hook("update-application-profile", "Keep EGL to the container's own GPUs",
           "nvidia-cdi-hook update-application-profile <state.json", {}, update_profile),
      hook("chmod", "Set the mode of paths in the container",
           "nvidia-cdi-hook chmod --mode 755 --path /dev/dri <state.json",
           {{"mode", "OCTAL", "The mode"}, {"path", "PATH", "A path; a missing one is skipped"}},
           change_modes),
  };
}

// Each hook gets a root of its own, so what one was permitted does not pass to the next.
int run_steps(const Arguments& args) {
  const Rootfs rootfs = rootfs_named_by(args);
  const commands::Command hooks{
      .names = "nvidia-cdi-hook",
      .subcommands = hook_commands([&](const Arguments&) { return Rootfs{rootfs}; })};
  Strings step;
  for (const std::string& word : args.operands) {
    if (word == driver::step_separator)
      commands::dispatch(hooks, std::exchange(step, {}));
    else
      step.push_back(word);
  }
  return commands::dispatch(hooks, step);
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
  std::vector<commands::Command> subcommands = hook_commands(rootfs_named_by);
  subcommands.push_back(
      {.names = driver::steps_hook,
       .summary = "Run several of these hooks in one process",
       .operands = "-- HOOK [OPTION...] [--then HOOK [OPTION...]]...",
       .example =
           "nvidia-cdi-hook steps -- update-ldcache --then update-application-profile <state.json",
       .options = {state_option},
       .run = run_steps});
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

}  // namespace nvshim::hook
