#include "hook/ldcache/library_cache.hpp"

#include <array>
#include <map>
#include <set>

#include "common/error.hpp"
#include "common/paths.hpp"
#include "hook/ldcache/library_folder.hpp"
#include "hook/ldcache/loader_config.hpp"

namespace nvshim::hook {
namespace {

constexpr const char* cache_file = "/etc/ld.so.cache";
constexpr std::size_t max_folders = 4096;

// Until 2.36, glibc preferred these subfolders on certain processors. Later loaders skip them.
using LegacySubfolder = std::pair<std::string_view, int>;  // its name, and its bit in the cache
#if defined(__aarch64__)
constexpr auto legacy_subfolders = std::to_array<LegacySubfolder>({{"atomics", 8}, {"tls", 63}});
#else
constexpr auto legacy_subfolders = std::to_array<LegacySubfolder>({
    {"sse2", 0},
    {"x86_64", 1},
    {"avx512_1", 2},
    {"i586", 48},
    {"i686", 49},
    {"haswell", 50},
    {"xeon_phi", 51},
    {"tls", 63},
});
#endif

// One folder often has several paths, such as /lib and /usr/lib.
using FolderId = std::pair<dev_t, ino_t>;

std::optional<FolderId> identify(const ConfinedRoot& root, const std::string& path) {
  const auto status = root.status(path);
  if (!status || !S_ISDIR(status->st_mode)) return std::nullopt;
  return FolderId{status->st_dev, status->st_ino};
}

std::map<FolderId, CachedLibraries> read_image_cache(const ConfinedRoot& root) {
  std::map<FolderId, CachedLibraries> known;
  const auto status = root.status(cache_file);
  auto entries = parse_ld_cache(root.read(cache_file, max_document_size).value_or(""));
  if (!status || !entries) return known;

  std::unordered_map<std::string_view, CachedLibraries*> by_path;
  for (LdCacheEntry& entry : *entries) {
    const std::size_t slash = entry.path.rfind('/');
    const std::string_view path = entry.path;
    if (!path.starts_with('/') || path.substr(slash + 1) != entry.name || !entry.hwcaps.empty())
      continue;
    const auto [folder, is_new] = by_path.emplace(path.substr(0, slash + 1), nullptr);
    if (by_path.size() > max_folders) break;
    if (const auto id = is_new ? identify(root, std::string{folder->first}) : std::nullopt) {
      folder->second = &known[*id];
      folder->second->legacy_hwcap = entry.legacy_hwcap;
      folder->second->cache_time = status->st_mtim;
    }
    // A 32-bit library that does not link to libc may be marked 1. The loader takes that for 3.
    if (folder->second)
      folder->second->flags.emplace(std::move(entry.name), entry.flags == 1 ? 3 : entry.flags);
  }
  return known;
}

// The folders to scan, in order. Each is there once, under the first path that names it.
struct SearchPath {
  bool add(const ConfinedRoot& root, LibraryFolder folder) {
    const auto id = identify(root, folder.path);
    if (!id || !seen.insert(*id).second) return false;
    if (seen.size() > max_folders)
      throw Error{fmt::format("the image has more than {} library folders", max_folders),
                  Remedy{"list fewer in /etc/ld.so.conf"}};
    folders.emplace_back(*id, std::move(folder));
    return true;
  }

  void add_with_hwcaps(const ConfinedRoot& root, const Strings& paths) {
    for (const std::string& path : paths) {
      if (!add(root, {path})) continue;
      const std::string parent = join_path(path, "glibc-hwcaps");
      for (const std::string& name : root.list(parent))
        if (!name.starts_with('.') && !contains(name, ':'))
          add(root, {join_path(parent, name), 0, name});
    }
  }

  std::vector<std::pair<FolderId, LibraryFolder>> folders;
  std::set<FolderId> seen;
};

void plan_cache(const ConfinedRoot& root, const LoaderConfig& config, const Strings& system,
                Attempt attempt, FileChanges& changes) {
  SearchPath search;
  search.add_with_hwcaps(root, config.compat);
  const std::size_t compat_folders = search.folders.size();
  search.add_with_hwcaps(root, configured_folders(config));
  search.add_with_hwcaps(root, system);

  auto image_cache = read_image_cache(root);
  std::vector<LdCacheEntry> preferred;
  std::vector<LdCacheEntry> others;
  // The list grows as legacy subfolders are found.
  for (std::size_t i = 0; i < search.folders.size(); ++i) {
    auto [id, folder] = search.folders[i];
    if (!folder.hwcaps.empty()) image_cache.erase(id);
    const CachedLibraries& cached = image_cache[id];
    // The bits have changed their meaning over time, and the image's ldconfig knew its loader's.
    if (cached.legacy_hwcap != 0) folder.legacy_hwcap = cached.legacy_hwcap;

    FolderScan scan = scan_folder(root, folder, cached, attempt);
    append(preferred, scan.driver_entries);
    std::ranges::move(scan.entries, std::back_inserter(i < compat_folders ? preferred : others));
    append(changes, scan.links);
    for (const auto& [name, bit] : legacy_subfolders)
      if (folder.hwcaps.empty() && contains(scan.other_names, name))
        search.add(root,
                   {join_path(folder.path, name), folder.legacy_hwcap | std::uint64_t{1} << bit});
  }
  std::ranges::move(others, std::back_inserter(preferred));
  add_if_different(root, {FileChange::Kind::file, cache_file, format_ld_cache(preferred)}, changes);
}

bool holds_library(const ConfinedRoot& root, const std::string& folder) {
  const FolderScan scan = scan_folder(root, {folder}, {}, Attempt::first);
  return !scan.entries.empty() || !scan.driver_entries.empty();
}

// Adds `folders` to our drop-in. Several hooks may each bring their own, so earlier ones stay,
// except those that an older driver has left without a library. Returns those.
Strings list_driver_folders(const ConfinedRoot& root, const Strings& folders, const Strings& system,
                            LoaderConfig& config) {
  Strings emptied;
  for (const std::string& earlier : config.driver)
    if (!contains(folders, earlier) && !holds_library(root, earlier)) emptied.push_back(earlier);
  std::erase_if(config.driver, [&](const std::string& path) { return contains(emptied, path); });

  // Listing a system folder first would put all of its libraries ahead of the image's choices.
  std::set<std::optional<FolderId>> searched{std::nullopt};
  for (const Strings& paths : {config.image, config.driver, system})
    for (const std::string& path : paths) searched.insert(identify(root, path));
  for (const std::string& path : folders)
    if (searched.insert(identify(root, path)).second) config.driver.push_back(path);
  return emptied;
}

FileChanges plan_update(const ConfinedRoot& root, const Strings& folders, Attempt attempt) {
  LoaderConfig config = read_loader_config(root);
  const Strings system = system_folders(root);
  const Strings emptied = list_driver_folders(root, folders, system, config);

  FileChanges changes;
  if (config.warning) changes.push_back({FileChange::Kind::warning, "", *config.warning});
  plan_loader_config(root, config, attempt, changes);
  plan_cache(root, config, system, attempt, changes);
  if (has_musl(root)) {
    plan_musl_path(root, folders, emptied, changes);
    // The cache can stand in for a link, but musl does not read it.
    const auto link = std::ranges::find(changes, FileChange::Kind::link, &FileChange::kind);
    if (attempt == Attempt::fallback && link != changes.end())
      changes.push_back({FileChange::Kind::warning, "",
                         fmt::format("cannot create the link {}, which musl's loader needs; add it "
                                     "to the image, or make its folder writable",
                                     printable(link->path))});
  }
  return changes;
}

}  // namespace

void update_library_cache(Mounts& container, const Strings& folders) {
  with_context("updating the library cache", {}, [&] {
    Strings cleaned;
    for (const std::string& folder : folders) {
      if (!can_be_listed(folder))
        throw Error{fmt::format("{} cannot be a library folder", printable(folder)),
                    Remedy{"give an absolute path without #, =, : or a line break"}};
      append_new(cleaned, clean_path(folder));
    }
    const ConfinedRoot& root = container.root();
    std::pair<std::string, Fd> last_folder;  // Links come folder by folder.
    AllowedChanges allowed{loader_config_files()};
    allowed.allows_link = [&](const FileChange& link) {
      if (const std::string path = parent_path(link.path); path != last_folder.first)
        last_folder = {path, root.find(path)};
      return is_library_link(last_folder.second, link);
    };
    allowed.files.emplace_back(cache_file);
    change_files(container, "reading the image's libraries", allowed,
                 [&](Attempt attempt) { return plan_update(root, cleaned, attempt); });
  });
}

}  // namespace nvshim::hook
