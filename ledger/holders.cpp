#include "ledger/holders.hpp"

#include "common/paths.hpp"
#include "ledger/ledger.hpp"

namespace nvshim::ledger {
namespace {

void add_unrecorded(Census& census, const LiveContainer& live) {
  const Subject subject{live.id, live.bundle};
  if (const auto account = planner::account_of_injected(live.container))
    return census.live.push_back({subject, *account});
  const auto pod = planner::pod_identity(live.container);
  census.bystanders.push_back({subject, {.pod = pod.value_or(planner::PodIdentity{})}});
}

}  // namespace

Census take_census(driver::KernelGpus& kernel) {
  const Strings usual_folders = usual_state_folders();
  std::map<std::string, std::optional<LiveContainer>> states;
  const StateReader read_once = [&](const std::string& folder, const std::string& id) {
    const auto [state, is_new] = states.try_emplace(join_path(folder, id));
    if (is_new) state->second = read_live_container(folder, id);
    return state->second;
  };
  Census census;
  Strings folders = usual_folders;
  std::multimap<std::string, std::size_t> places;
  for (Entry& entry : read_entries()) {
    if (!entry.subject.state_folder.empty()) append_new(folders, entry.subject.state_folder);
    const bool lives = is_live(entry, usual_folders, read_once);
    if (lives) places.emplace(entry.subject.container_id, census.live.size());
    (lives ? census.live : census.ended).push_back(std::move(entry));
  }

  // /var/run and /run are one folder.
  std::set<std::pair<dev_t, ino_t>> seen;
  for (const std::string& folder : folders) {
    if (const struct stat status = stat_of(folder);
        !seen.emplace(status.st_dev, status.st_ino).second)
      continue;
    for (const std::string& id : result_of([&] { return list_folder(folder); }).value) {
      const auto live = read_once(folder, id);
      const auto [first, last] = places.equal_range(id);
      if (live && std::none_of(first, last, [&](const auto& place) {
            return describes(census.live[place.second], *live);
          }))
        add_unrecorded(census, *live);
    }
  }

  for (Entry& entry : census.live)
    for (std::string& gpu : entry.account.gpus)
      if (const auto minor = planner::gpu_minor_of(gpu))
        if (const driver::ProcGpu* listed = kernel.with_minor(*minor);
            listed && !listed->uuid.empty())
          gpu = listed->uuid;
  return census;
}

}  // namespace nvshim::ledger
