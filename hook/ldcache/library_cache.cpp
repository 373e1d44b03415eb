#include "hook/ldcache/library_cache.hpp"

#include <array>
#include <map>
#include <set>

#include "common/error.hpp"
#include "common/paths.hpp"
#include "driver/driver_files.hpp"
#include "driver/platform.hpp"
#include "hook/ldcache/cuda_compat.hpp"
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
constexpr std::int32_t native_cache_flags = 0x0a03;
#else
constexpr std::int32_t native_cache_flags = 0x0303;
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

// A wrong entry does the most harm where it hides another of its name. A cache has those together.
bool has_namesake(const std::vector<LdCacheEntry>& entries, std::size_t index) {
  const auto is_alike = [&](std::size_t other) {
    return entries[other].flags == entries[index].flags &&
           entries[other].name == entries[index].name;
  };
  return (index > 0 && is_alike(index - 1)) || (index + 1 < entries.size() && is_alike(index + 1));
}

std::map<FolderId, CachedLibraries> read_image_cache(const ConfinedRoot& root) {
  std::map<FolderId, CachedLibraries> known;
  const auto status = root.status(cache_file);
  const std::string bytes = root.read(cache_file, max_document_size).value_or("");
  auto entries = parse_ld_cache(bytes);
  if (!status || !entries) return known;
  // An earlier start's cache lists its mounts, which have left empty files behind.
  const bool is_images_own = !is_own_ld_cache(bytes);

  std::unordered_map<std::string_view, CachedLibraries*> by_path;
  for (std::size_t i = 0; i < entries->size(); ++i) {
    const LdCacheEntry& entry = (*entries)[i];
    const std::size_t slash = entry.path.rfind('/');
    const std::string_view path = entry.path;
    if (!path.starts_with('/') || path.substr(slash + 1) != entry.name || !entry.hwcaps.empty())
      continue;
    const auto [folder, is_new] = by_path.try_emplace(path.substr(0, slash + 1), nullptr);
    if (by_path.size() > max_folders) break;
    if (const auto id = is_new ? identify(root, std::string{folder->first}) : std::nullopt) {
      folder->second = &known[*id];
      folder->second->legacy_hwcap = entry.legacy_hwcap;
      folder->second->cache_time = status->st_mtim;
    }
    // A 32-bit library that does not link to libc may be marked 1. The loader takes that for 3.
    if (folder->second)
      folder->second->by_name.try_emplace(entry.name, entry.flags == 1 ? 3 : entry.flags,
                                          is_images_own && !has_namesake(*entries, i));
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
      const auto id = identify(root, parent);
      if (!id || !seen_hwcaps.insert(*id).second) continue;
      for (const std::string& name : root.list(parent))
        if (!name.starts_with('.') && !contains(name, ':'))
          add(root, {join_path(parent, name), 0, name});
    }
  }

  std::vector<std::pair<FolderId, LibraryFolder>> folders;
  std::set<FolderId> seen;
  std::set<FolderId> seen_hwcaps;
};

// The cache's entries, by rank.
struct Libraries {
  std::vector<DriverEntry> chosen;  // The compat folder's come first, and then the driver's.
  std::vector<LdCacheEntry> others;
};

// An ldconfig may have run while these folders had mounts, which have left empty files behind.
void distrust_driver_folders(const ConfinedRoot& root, const Strings& folders,
                             const Strings& system,
                             std::map<FolderId, CachedLibraries>& image_cache) {
  std::set<FolderId> ids;
  for (const std::string& path : folders)
    if (const auto id = contains(system, path) ? std::nullopt : identify(root, path))
      ids.insert(*id);
  for (const FolderId& id : ids)
    for (auto& [name, library] : image_cache[id].by_name) library.is_trusted = false;
}

Libraries scan_folders(const ConfinedRoot& root, const LoaderConfig& config, const Strings& named,
                       const Strings& system, Attempt attempt, FileChanges& changes) {
  SearchPath search;
  search.add_with_hwcaps(root, config.compat);
  const std::size_t compat_folders = search.folders.size();
  search.add_with_hwcaps(root, configured_folders(config));
  search.add_with_hwcaps(root, system);

  auto image_cache = read_image_cache(root);
  for (const Strings* folders : {&config.compat, &config.driver, &named})
    distrust_driver_folders(root, *folders, system, image_cache);
  Libraries libraries;
  // The list grows as legacy subfolders are found.
  for (std::size_t i = 0; i < search.folders.size(); ++i) {
    auto [id, folder] = search.folders[i];
    if (!folder.hwcaps.empty()) image_cache.erase(id);
    const CachedLibraries& cached = image_cache[id];
    // The bits have changed their meaning over time, and the image's ldconfig knew its loader's.
    if (cached.legacy_hwcap != 0) folder.legacy_hwcap = cached.legacy_hwcap;

    FolderScan scan = scan_folder(root, folder, cached, attempt);
    append(libraries.chosen, scan.driver_entries);
    for (LdCacheEntry& entry : scan.entries) {
      if (i < compat_folders)
        libraries.chosen.push_back({entry, entry.path, config.compat_position.value_or(0) > 0});
      else
        libraries.others.push_back(std::move(entry));
    }
    append(changes, scan.links);
    for (const auto& [name, bit] : legacy_subfolders)
      if (folder.hwcaps.empty() && contains(scan.other_names, name))
        search.add(root,
                   {join_path(folder.path, name), folder.legacy_hwcap | std::uint64_t{1} << bit});
  }
  return libraries;
}

// musl's loader takes the first file of the name in its folders.
bool is_hidden_from_musl(const ConfinedRoot& root, const DriverEntry& chosen,
                         const Strings& musl_folders) {
  return driver::is_named_like_driver_library(chosen.entry.name) &&
         std::ranges::any_of(musl_folders, [&](const std::string& folder) {
           const auto found = root.status(join_path(folder, chosen.entry.name));
           return found && !is_same_file(*found, stat_of(root.find(chosen.file)));
         });
}

// Returns a pin for each chosen library of which the image has a copy. It also takes out the copies
// for certain processors, which the loader prefers whatever their rank.
FileChanges settle_rivals(const ConfinedRoot& root, Libraries& libraries,
                          const Strings& musl_folders) {
  std::map<std::pair<std::string_view, std::int32_t>, DriverEntry*> winners;
  for (DriverEntry& chosen : libraries.chosen) {
    DriverEntry& winner =
        *winners.try_emplace({chosen.entry.name, chosen.entry.flags}, &chosen).first->second;
    winner.has_rival |= chosen.has_rival;
  }
  FileChanges pins;
  const auto pin = [&](const std::string& folder, const DriverEntry& winner) {
    // A folder has room for one library of a name, and that is the 64-bit one.
    if (winner.entry.flags == native_cache_flags)
      pins.push_back({FileChange::Kind::pin, join_path(folder, winner.entry.name), winner.file});
  };
  std::erase_if(libraries.others, [&](const LdCacheEntry& other) {
    const auto winner = winners.find({other.name, other.flags});
    if (winner == winners.end()) return false;
    winner->second->has_rival = true;
    if (!other.hwcaps.empty())
      pin(fmt::format("{}/glibc-hwcaps/{}", pin_folder, other.hwcaps), *winner->second);
    return !other.hwcaps.empty() || other.legacy_hwcap != 0;
  });

  // A name such as libcuda.so leads through the link that ldconfig would give to the rival.
  std::set<std::string_view> contested_files;
  for (const auto& [key, winner] : winners)
    if (winner->has_rival || is_hidden_from_musl(root, *winner, musl_folders))
      contested_files.insert(winner->file);
  for (const auto& [key, winner] : winners)
    if (contested_files.contains(winner->file)) pin(std::string{pin_folder}, *winner);
  return pins;
}

std::string format_cache(Libraries libraries) {
  std::vector<LdCacheEntry> entries;
  entries.reserve(libraries.chosen.size() + libraries.others.size());
  for (DriverEntry& chosen : libraries.chosen) entries.push_back(std::move(chosen.entry));
  std::ranges::move(libraries.others, std::back_inserter(entries));
  return format_ld_cache(entries);
}

bool holds_library(const ConfinedRoot& root, const std::string& folder) {
  const FolderScan scan = scan_folder(root, {folder}, {}, Attempt::first);
  return !scan.entries.empty() || !scan.driver_entries.empty();
}

// Adds `folders` to our drop-in. Several hooks may each bring their own, so earlier ones stay,
// except those that an older driver has left without a library. Returns those.
Strings list_driver_folders(const ConfinedRoot& root, const Strings& folders,
                            LoaderConfig& config) {
  Strings emptied;
  std::set<std::optional<FolderId>> scanned;
  std::erase_if(config.driver, [&](const std::string& earlier) {
    if (contains(folders, earlier)) return false;
    if (!scanned.insert(identify(root, earlier)).second) return true;
    if (holds_library(root, earlier)) return false;
    emptied.push_back(earlier);
    return true;
  });

  // Listing a system folder first would put all of its libraries ahead of the image's choices.
  std::set<std::optional<FolderId>> searched{std::nullopt};
  for (const Strings& paths : {config.image, config.driver, built_in_folders(root)})
    for (const std::string& path : paths) searched.insert(identify(root, path));
  for (const std::string& path : folders)
    if (searched.insert(identify(root, path)).second) config.driver.push_back(path);
  return emptied;
}

FileChanges plan_update(const ConfinedRoot& root, const Strings& folders,
                        const std::optional<planner::ChooseLibcuda>& choice, Attempt attempt) {
  FileChanges changes;
  LoaderConfig config = read_loader_config(root);
  if (choice) plan_libcuda_choice(root, *choice, config, changes);
  const Strings emptied = list_driver_folders(root, folders, config);
  // An image that is cut down from Debian's keeps its layout, but not always its name.
  Strings system = built_in_folders(root);
  for (const char* parent : {"/lib", "/usr/lib"})
    system.push_back(join_path(parent, driver::native_triplet));

  if (config.warning) changes.push_back({FileChange::Kind::warning, "", *config.warning});
  Libraries libraries = scan_folders(root, config, folders, system, attempt, changes);
  const Strings musl_folders = has_musl(root) ? read_musl_path(root) : Strings{};
  Strings searched_by_musl = musl_folders;
  if (has_musl(root)) append(searched_by_musl, folders);
  std::erase(searched_by_musl, pin_folder);
  const FileChanges pins = settle_rivals(root, libraries, searched_by_musl);
  append(changes, pins);
  config.lists_pins = !pins.empty();
  plan_loader_config(root, config, attempt, changes);
  add_if_different(root, {FileChange::Kind::file, cache_file, format_cache(std::move(libraries))},
                   changes);
  if (has_musl(root)) {
    plan_musl_path(musl_folders, folders, emptied, config.lists_pins, changes);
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

void update_library_cache(Mounts& container, const Strings& folders,
                          const std::optional<planner::ChooseLibcuda>& choice) {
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
                 [&](Attempt attempt) { return plan_update(root, cleaned, choice, attempt); });
  });
}

}  // namespace nvshim::hook
