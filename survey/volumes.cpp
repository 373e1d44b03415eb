#include "survey/volumes.hpp"

#include <unistd.h>

#include "common/confined_root.hpp"

namespace nvshim::survey {
namespace {

using namespace planner;

constexpr std::size_t max_names_in_path = 256;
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

// One name in the container's tree of files.
struct Entry {
  std::string_view name;
  Entry* parent = nullptr;
  const oci::Mount* mount = nullptr;  // This is what it lies on, or null for the image.
  bool is_mount_point = false;
  bool is_folder = false;
  std::optional<std::string> link_target;
  std::map<std::string, std::unique_ptr<Entry>> children;
};

// Returns the entry's path from the root, or else from the top of its mount.
std::string path_of(const Entry& entry, bool within_mount) {
  Strings names;
  for (const Entry* at = &entry; at->parent && !(within_mount && at->is_mount_point);
       at = at->parent)
    names.emplace_back(at->name);
  std::ranges::reverse(names);
  return names.empty() ? "" : "/" + join(names, "/");
}

// The container's files as the low-level runtime will find them. Each is looked at only once.
class FileTree {
 public:
  explicit FileTree(const Container& container) : container_{container} {}

  void add(const oci::Mount& mount) {
    Entry& top = resolve(mount.destination);
    top.mount = &mount;
    top.is_mount_point = true;
    top.is_folder = is_bind(mount);
    top.children.clear();
    last_folder_ = nullptr;
  }

  // Follows links, as the low-level runtime does for a mount's destination.
  Entry& resolve(const std::string& path) {
    std::vector<Entry*> trail{&root_};
    Strings pending = split_list(path, '/');
    std::ranges::reverse(pending);
    for (int links = 0; !pending.empty() && links <= max_links;) {
      if (++names_ > max_names_in_all || trail.size() > max_names_in_path)
        throw Error{
            fmt::format("the container's mounts lead through more than {} names, or one through "
                        "more than {}",
                        max_names_in_all, max_names_in_path),
            Remedy{"give it fewer or shorter ones, or remove the chains of links from its image"}};
      std::string name = std::move(pending.back());
      pending.pop_back();
      if (name == ".." && trail.size() > 1) trail.pop_back();
      if (name == ".." || name == ".") continue;
      Entry& next = child_of(*trail.back(), std::move(name));
      if (!next.link_target) {
        trail.push_back(&next);
        continue;
      }
      ++links;
      if (next.link_target->starts_with('/')) trail.resize(1);
      const Strings names = split_list(*next.link_target, '/');
      pending.insert(pending.end(), names.rbegin(), names.rend());
    }
    return *trail.back();
  }

  std::string source_of(const oci::Mount& mount) const {
    return path_from(parent_path(container_.spec_path), mount.source);
  }

 private:
  // Mounts come folder by folder, so the last one stays open.
  const Fd& opened(const Entry& folder) {
    if (std::exchange(last_folder_, &folder) != &folder)
      last_opened_ =
          result_of([&] {
            const ConfinedRoot top{folder.mount ? source_of(*folder.mount) : container_.rootfs};
            return top.find(path_of(folder, true));
          }).value;
    return last_opened_;
  }

  Entry& child_of(Entry& folder, std::string name) {
    const auto [place, is_new] = folder.children.try_emplace(std::move(name));
    if (!is_new) return *place->second;
    place->second = std::make_unique<Entry>(Entry{place->first, &folder, folder.mount});
    Entry& entry = *place->second;
    // A file that cannot be read counts as absent. The low-level runtime will report it.
    const Fd found = folder.is_folder ? open_entry(opened(folder), place->first) : Fd{};
    const mode_t mode = found ? stat_of(found).st_mode : 0;
    entry.is_folder = S_ISDIR(mode);
    if (S_ISLNK(mode)) entry.link_target = read_link(found.get(), "");
    return entry;
  }

  const Container& container_;
  Entry root_{.is_folder = true};
  int names_ = 0;
  const Entry* last_folder_ = nullptr;
  Fd last_opened_;
};

// A volume can hold other mounts, so this asks the nearest folder that exists.
bool is_read_only_at(std::string host_path) {
  while (!exists(host_path) && host_path != parent_path(host_path))
    host_path = parent_path(host_path);
  return ::access(host_path.c_str(), W_OK) < 0 && errno == EROFS;
}

std::optional<BlockedMount> check_place(const cdi::Mount& mount, FileTree& tree,
                                        const Container& container) {
  const Entry& place = tree.resolve(mount.container_path);
  if (!place.mount || !is_bind(*place.mount)) return std::nullopt;
  const oci::Mount& volume = *place.mount;
  const std::string on_host = tree.source_of(volume) + path_of(place, true);
  const struct stat present = stat_of(on_host);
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
  if (present.st_mode != 0 && S_ISDIR(present.st_mode) != is_folder(mount.host_path) &&
      exists(mount.host_path))
    return blocked("a volume that has another kind of file there",
                   "remove that file from the volume");
  if (present.st_mode != 0) return std::nullopt;
  if (has_option(volume, "ro") || is_read_only_at(on_host))
    return blocked("a read-only volume", "mount that volume elsewhere, or add the file to it");
  const std::string path = clean_path(mount.container_path);
  if (path_of(place, false) != path && !path.starts_with(destination_of(volume) + "/"))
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
  add(survey.drift.corrections, nullptr);
  if (survey.platform) add({.mounts = survey.platform->files.mounts}, nullptr);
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
