#include "hook/ldcache/library_cache.hpp"

#include <array>
#include <deque>
#include <map>
#include <set>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/paths.hpp"
#include "hook/ldcache/library_folder.hpp"
#include "hook/ldcache/loader_config.hpp"

namespace nvshim::hook {
namespace {

constexpr const char* cache_file = "/etc/ld.so.cache";
constexpr std::size_t max_folders = 4096;

// Subfolders that glibc preferred on certain processors until 2.36. Later loaders skip them.
struct LegacySubfolder {
  std::string_view name;
  int bit;
};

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

std::map<FolderId, KnownLibraries> read_image_cache(const ConfinedRoot& root) {
  std::map<FolderId, KnownLibraries> known;
  const auto status = root.status(cache_file);
  auto entries = parse_ld_cache(root.read(cache_file, max_document_size).value_or(""));
  if (!status || !entries) return known;

  std::unordered_map<std::string_view, KnownLibraries*> by_path;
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
      folder->second->as_of = status->st_mtim;
    }
    // A 32-bit library that does not link to libc may be marked 1. The loader takes that for 3.
    if (folder->second)
      folder->second->flags.emplace(std::move(entry.name), entry.flags == 1 ? 3 : entry.flags);
  }
  return known;
}

// The folders to scan, each once, under the first path that names it.
class FolderQueue {
 public:
  explicit FolderQueue(const ConfinedRoot& root) : root_{root} {}

  bool add(LibraryFolder folder) {
    const auto id = identify(root_, folder.path);
    if (!id || !seen_.insert(*id).second) return false;
    if (seen_.size() > max_folders)
      throw Error{fmt::format("the image has more than {} library folders", max_folders),
                  Remedy{"list fewer in /etc/ld.so.conf"}};
    waiting_.emplace_back(*id, std::move(folder));
    return true;
  }

  void add_with_hwcaps(const std::string& path) {
    if (!add({path})) return;
    const std::string parent = join_path(path, "glibc-hwcaps");
    for (const std::string& name : root_.list(parent))
      if (!name.starts_with('.') && !contains(name, ':')) add({join_path(parent, name), 0, name});
  }

  std::optional<std::pair<FolderId, LibraryFolder>> take() {
    if (waiting_.empty()) return std::nullopt;
    auto first = std::move(waiting_.front());
    waiting_.pop_front();
    return first;
  }

 private:
  const ConfinedRoot& root_;
  std::set<FolderId> seen_;
  std::deque<std::pair<FolderId, LibraryFolder>> waiting_;
};

void plan_cache(const ConfinedRoot& root, const Strings& search_path, Attempt attempt,
                FileChanges& changes) {
  FolderQueue queue{root};
  for (const std::string& path : search_path) queue.add_with_hwcaps(path);

  auto image_cache = read_image_cache(root);
  std::vector<LdCacheEntry> entries;
  while (auto next = queue.take()) {
    auto& [id, folder] = *next;
    if (!folder.hwcaps.empty()) image_cache.erase(id);
    const KnownLibraries& known = image_cache[id];
    // The bits have changed their meaning over time, and the image's ldconfig knew its loader's.
    if (known.legacy_hwcap != 0) folder.legacy_hwcap = known.legacy_hwcap;

    FolderScan scan = scan_folder(root, folder, known, attempt);
    std::ranges::move(scan.entries, std::back_inserter(entries));
    append(changes, scan.links);
    for (const auto& [name, bit] : legacy_subfolders)
      if (folder.hwcaps.empty() && contains(scan.other_names, name))
        queue.add({join_path(folder.path, name), folder.legacy_hwcap | std::uint64_t{1} << bit});
  }
  want_contents(root, {FileChange::Kind::file, cache_file, format_ld_cache(entries)}, changes);
}

// Several hooks may each bring their folders, so earlier ones stay. Returns those that do not,
// which are an older driver's.
Strings list_driver_folders(const ConfinedRoot& root, const Strings& folders, const Strings& system,
                            LoaderConfig& config) {
  Strings emptied;
  for (const std::string& earlier : config.driver)
    if (!contains(folders, earlier) &&
        scan_folder(root, {earlier}, {}, Attempt::first).entries.empty())
      emptied.push_back(earlier);
  std::erase_if(config.driver, [&](const std::string& path) { return contains(emptied, path); });

  // Listing a system folder first would put all of its libraries ahead of the image's choices.
  std::set<std::optional<FolderId>> searched{std::nullopt};
  for (const Strings& paths : {config.image, config.driver, system})
    for (const std::string& path : paths) searched.insert(identify(root, path));
  for (const std::string& path : folders)
    if (searched.insert(identify(root, path)).second) config.driver.push_back(path);
  return emptied;
}

// The cache can stand in for a link, but musl does not read it.
void warn_of_missing_link(FileChanges& changes) {
  const auto link = std::ranges::find(changes, FileChange::Kind::link, &FileChange::kind);
  if (link == changes.end()) return;
  changes.push_back({FileChange::Kind::warning, "",
                     fmt::format("cannot create the link {}, which musl's loader needs; add it to "
                                 "the image, or make its folder writable",
                                 printable(link->path))});
}

FileChanges plan_update(const ConfinedRoot& root, const Strings& folders, Precedence precedence,
                        Attempt attempt) {
  LoaderConfig config = read_loader_config(root);
  const Strings system = system_folders(root);
  const Strings emptied = list_driver_folders(root, folders, system, config);

  Strings search_path;
  if (precedence == Precedence::first) {
    search_path = config.compat;
    append(search_path, folders);
  }
  append(search_path, configured_folders(config));
  append(search_path, system);

  FileChanges changes;
  if (config.warning) changes.push_back({FileChange::Kind::warning, "", *config.warning});
  plan_loader_config(root, config, attempt, changes);
  plan_cache(root, search_path, attempt, changes);
  if (has_musl(root)) {
    plan_musl_path(root, folders, emptied, changes);
    if (attempt == Attempt::fallback) warn_of_missing_link(changes);
  }
  return changes;
}

}  // namespace

void update_library_cache(Mounts& container, const Strings& folders, Precedence precedence) {
  try {
    Strings cleaned;
    for (const std::string& folder : folders) {
      if (!can_be_listed(folder))
        throw Error{fmt::format("{} cannot be a library folder", printable(folder)),
                    Remedy{"give an absolute path without #, =, : or a line break"}};
      append_new(cleaned, clean_path(folder));
    }
    Strings writable = loader_config_files();
    writable.emplace_back(cache_file);
    change_files(container, "reading the image's libraries", writable, [&](Attempt attempt) {
      return plan_update(container.root(), cleaned, precedence, attempt);
    });
  } catch (Error& error) {
    error.add_context("updating the library cache");
    throw;
  }
}

}  // namespace nvshim::hook
