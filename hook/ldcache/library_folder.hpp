// The cache entries and SONAME links that ldconfig would make for one folder.
#pragma once

#include "common/ld_cache.hpp"
#include "hook/ldcache/trusted_names.hpp"
#include "hook/rootfs/file_changes.hpp"

namespace nvshim::hook {

struct LibraryFolder {
  std::string path;
  std::uint64_t legacy_hwcap = 0;
  std::string hwcaps;  // A subfolder of glibc-hwcaps has its name here.
};

struct DriverEntry {
  LdCacheEntry entry;
  std::string file;        // This is the mounted file itself, where the entry may name a link.
  bool has_rival = false;  // The image has a library of the same name in this folder.
};

struct FolderScan {
  std::vector<DriverEntry> driver_entries;  // These lead to NVIDIA libraries that are mounted in.
  std::vector<LdCacheEntry> entries;
  FileChanges links;    // These SONAME links are missing or wrong.
  Strings other_names;  // These are not named like libraries, and may be subfolders.
};

// This parses the image's files, so call it confined. Only in the first attempt do the entries
// count on the links being made.
FolderScan scan_folder(const ConfinedRoot& root, const LibraryFolder& folder,
                       const CachedLibraries& cached, Attempt attempt);

// Whether a scan of `folder` could have planned this link. It reads no file, so a parent may ask.
bool is_library_link(const Fd& folder, const FileChange& link);

}  // namespace nvshim::hook
