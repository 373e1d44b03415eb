#include "survey/volumes.hpp"

#include <unistd.h>

#include <climits>

#include "common/confined_root.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

constexpr int max_links_in_path = 40;
constexpr int max_names_in_all = 200'000;

bool has_option(const oci::Mount& mount, const std::string& option) {
  return contains(mount.options, option) || contains(mount.options, "r" + option);
}

bool is_bind(const oci::Mount& mount) { return mount.type == "bind" || has_option(mount, "bind"); }

bool is_bidirectional(const oci::Mount& mount, const Container& container) {
  return has_option(mount, "shared") ||
         (container.has_shared_root && !has_option(mount, "private") &&
          !has_option(mount, "slave"));
}

std::string destination_of(const oci::Mount& mount) {
  return clean_path(join_path("/", mount.destination));
}

// Where a path in the container leads.
struct Place {
  std::string path;                   // It has no link in it.
  const oci::Mount* mount = nullptr;  // It is null for a place in the image.
  std::string path_in_mount;
};

// The container's files as the low-level runtime will find them, before it has mounted anything.
class FileTree {
 public:
  explicit FileTree(const Container& container) : container_{container} {}

  void add(const oci::Mount& mount) {
    const std::string top = resolve(mount.destination).path;
    // It hides the mounts and links below it. In ASCII, 0 comes after the slash.
    mounts_.erase(mounts_.lower_bound(top + "/"), mounts_.lower_bound(top + "0"));
    links_.erase(links_.lower_bound(top), links_.lower_bound(top + "0"));
    mounts_[top] = &mount;
  }

  Place resolve(const std::string& path) {
    std::vector<Place> trail{{}};
    Strings pending = split_list(path, '/');
    std::ranges::reverse(pending);
    for (int links = 0; !pending.empty() && links <= max_links_in_path;) {
      count_name();
      const std::string name = std::move(pending.back());
      pending.pop_back();
      if (name == ".." && trail.size() > 1) trail.pop_back();
      if (name == ".." || name == ".") continue;
      const Place next = enter(trail.back(), name);
      const std::optional<std::string>& target = link_at(next);
      if (!target) {
        trail.push_back(next);
        continue;
      }
      ++links;
      if (target->starts_with('/')) trail.resize(1);
      const Strings names = split_list(*target, '/');
      pending.insert(pending.end(), names.rbegin(), names.rend());
    }
    return trail.back();
  }

  std::string source_of(const oci::Mount& mount) const {
    return path_from(parent_path(container_.spec_path), mount.source);
  }

 private:
  void count_name() {
    if (++names_ > max_names_in_all)
      throw Error{
          fmt::format("the container's mounts lead through more than {} names", max_names_in_all),
          Remedy{"give it fewer volumes, or remove the chains of links from its image"}};
  }

  Place enter(const Place& folder, const std::string& name) const {
    Place next{folder.path + "/" + name, folder.mount, folder.path_in_mount + "/" + name};
    if (next.path.size() >= PATH_MAX) return folder;
    if (const auto mount = mounts_.find(next.path); mount != mounts_.end())
      return {next.path, mount->second, ""};
    return next;
  }

  const std::optional<std::string>& link_at(const Place& place) {
    const auto [link, is_new] = links_.try_emplace(place.path);
    if (!is_new || place.path_in_mount.empty() || (place.mount && !is_bind(*place.mount)))
      return link->second;
    // A file that cannot be read counts as no link. The low-level runtime will report it.
    link->second =
        result_of([&] {
          const ConfinedRoot root{place.mount ? source_of(*place.mount) : container_.rootfs};
          return read_link(root.find(parent_path(place.path_in_mount)).get(),
                           base_name(place.path));
        }).value;
    return link->second;
  }

  const Container& container_;
  std::map<std::string, const oci::Mount*> mounts_;  // The keys have no links in them.
  std::map<std::string, std::optional<std::string>> links_;
  int names_ = 0;
};

std::optional<BlockedMount> check_place(const cdi::Mount& mount, FileTree& tree,
                                        const Container& container) {
  const Place place = tree.resolve(mount.container_path);
  if (!place.mount || !is_bind(*place.mount)) return std::nullopt;
  const oci::Mount& volume = *place.mount;
  const std::string source = tree.source_of(volume);
  const struct stat present = stat_of(source + place.path_in_mount);
  const auto blocked = [&](std::string_view what, const char* remedy) {
    return BlockedMount{Error{fmt::format("{} is on {}, {}", printable(mount.container_path),
                                          printable(volume.destination), what),
                              Remedy{remedy}},
                        is_same_file(present, stat_of(mount.host_path))};
  };

  if (is_bidirectional(volume, container))
    return blocked(
        "a volume with bidirectional propagation, so a mount there would leak to the host",
        "mount that volume elsewhere, or with rslave propagation");
  if (present.st_mode != 0) return std::nullopt;
  if (has_option(volume, "ro") || (::access(source.c_str(), W_OK) < 0 && errno == EROFS))
    return blocked("a read-only volume", "mount that volume elsewhere, or add the file to it");
  const std::string path = clean_path(mount.container_path);
  if (place.path != path && !path.starts_with(destination_of(volume) + "/"))
    return blocked("a volume that a link leads to",
                   "remove that link, or mount the volume elsewhere");
  return std::nullopt;
}

struct Candidate {
  cdi::Mount mount;
  const SpecPart* part = nullptr;
};

std::vector<Candidate> candidates_in(const Survey& survey, const Ask& ask) {
  std::vector<Candidate> candidates;
  std::set<const SpecPart*> seen;
  const auto add = [&](const cdi::Edits& edits, const SpecPart* part) {
    for (const cdi::Mount& mount : edits.mounts) candidates.push_back({mount, part});
  };
  const auto add_parts = [&](const std::vector<Resolution>& resolutions) {
    for (const Resolution& resolution : resolutions)
      for (const auto& part : resolution.spec_parts)
        if (seen.insert(part.get()).second) add(part->edits, part.get());
  };
  add_parts(survey.resolutions);
  if (survey.allocation)
    for (const auto& [kind, devices] : survey.allocation->value.by_kind) add_parts(devices);
  for (const auto& [variable, edits] : survey.companions) add(edits, nullptr);
  if (survey.tegra) add(survey.tegra->driver, nullptr);
  if (!survey.driver) return candidates;
  add(driver::driver_edits(survey.driver->installation, {.disabled_hooks = {"all"}},
                           {.libraries32 = (ask.capabilities.value & capability::compat32) != 0}),
      nullptr);
  if (!ask.mig_rights.value.empty())
    candidates.push_back({{survey.driver->caps_folder, std::string{driver::caps_folder}}});
  return candidates;
}

}  // namespace

void find_blocked_mounts(Survey& survey, const Ask& ask) {
  const Container& container = ask.container;
  if (std::ranges::none_of(container.mounts, is_bind)) return;
  const std::vector<Candidate> candidates = candidates_in(survey, ask);
  if (candidates.empty()) return;

  // Our mounts replace those with the same destinations, and then parents come first.
  std::set<std::string> replaced;
  for (const Candidate& candidate : candidates)
    replaced.insert(clean_path(candidate.mount.container_path));
  std::multimap<std::ptrdiff_t, const oci::Mount*> by_depth;
  for (const oci::Mount& mount : container.mounts)
    if (const std::string path = destination_of(mount); !replaced.contains(path))
      by_depth.emplace(std::ranges::count(path, '/'), &mount);

  FileTree tree{container};
  for (const auto& [depth, mount] : by_depth) tree.add(*mount);
  for (const auto& [mount, part] : candidates)
    if (auto blocked = check_place(mount, tree, container)) {
      blocked->is_required = (part && !part->is_nvidia) ||
                             driver::is_named_like_driver_library(base_name(mount.container_path));
      blocked->part = part;
      survey.blocked_mounts.emplace(mount.container_path, std::move(*blocked));
    }
}

}  // namespace nvshim::survey
