#include "ledger/runtime_state.hpp"

#include <nlohmann/json.hpp>

#include "common/confined_root.hpp"
#include "common/error.hpp"
#include "common/paths.hpp"

namespace nvshim::ledger {
namespace {

const Json& member_or_null(const Json& object, const char* key) {
  static const Json null;
  return object.contains(key) ? object.at(key) : null;
}

// The names are those of State and configs.Config in runc's libcontainer, from 1.0 to 1.4.
std::optional<LiveContainer> from_runc(const Json& state) {
  if (!Process{state.at("init_process_pid"), state.at("init_process_start")}.is_alive())
    return std::nullopt;
  const Json& config = state.at("config");
  LiveContainer live;
  planner::Container& container = live.container;
  for (const std::string label : config.at("labels"))
    if (const auto halves = cut(label, "="))
      container.annotations[std::string{halves->first}] = halves->second;
  // runc adds this label after those that it makes of the annotations.
  live.bundle = container.annotations["bundle"];
  for (const Json& node : member_or_null(config, "devices"))
    container.devices.push_back({node.at("path"), "c", node.at("major"), node.at("minor")});
  for (const Json& mount : member_or_null(config, "mounts"))
    container.mounts.push_back({mount.at("destination")});
  for (const Json& stage : member_or_null(config, "Hooks"))
    for (const Json& hook : stage) container.hooks.push_back({.path = hook.at("path")});
  container.privileged =
      contains(member_or_null(member_or_null(config, "capabilities"), "Bounding"), "CAP_SYS_ADMIN");
  return live;
}

// The names are those of libcrun_write_container_status in crun's status.c.
std::optional<LiveContainer> from_crun(const Json& status, const std::string& folder) {
  if (!Process{status.at("pid"), status.at("process-start-time")}.is_alive()) return std::nullopt;
  const std::string path = join_path(folder, "config.json");
  return LiveContainer{
      .bundle = status.at("bundle"),
      .container = planner::container_of({read_file(path, max_document_size), path})};
}

}  // namespace

Strings usual_state_folders() {
  const std::string run = is_rootless() ? environment_variable("XDG_RUNTIME_DIR") : "/run";
  Strings folders;
  if (is_folder(run))
    for (const char* pattern : {"/runc", "/crun", "/containerd/runc/*", "/docker/runtime-*/*"})
      for (const std::string& folder : ConfinedRoot{run}.glob(pattern))
        folders.push_back(join_path(run, folder));
  return folders;
}

// A container that is being created or deleted may have only a part of its state.
std::optional<LiveContainer> read_live_container(const std::string& state_folder,
                                                 const std::string& id) try {
  const std::string folder = join_path(state_folder, id);
  std::optional<LiveContainer> live;
  if (const auto state = read_file_if_present(folder + "/state.json", max_document_size))
    live = from_runc(parse_json(*state, RepeatedKeys::last_wins));
  else if (const auto status = read_file_if_present(folder + "/status", max_document_size))
    live = from_crun(parse_json(*status, RepeatedKeys::last_wins), folder);
  if (live) live->id = id;
  return live;
} catch (const std::exception&) {
  return std::nullopt;
}

}  // namespace nvshim::ledger
