// What ldconfig makes of one folder. This parses the image's files, so call it confined.
#pragma once

#include <ctime>
#include <string>
#include <unordered_map>
#include <vector>

#include "common/ld_cache.hpp"
#include "hook/rootfs/file_changes.hpp"

namespace nvshim::hook {

// What the image's own cache says of a folder. It spares us opening most libraries.
struct KnownLibraries {
  std::unordered_map<std::string, std::int32_t> flags;  // by name
  std::uint64_t legacy_hwcap = 0;
  timespec as_of{};
};

struct LibraryFolder {
  std::string path;
  std::uint64_t legacy_hwcap = 0;
  std::string hwcaps;  // its name, if it is a subfolder of glibc-hwcaps
};

struct FolderScan {
  std::vector<LdCacheEntry> entries;
  FileChanges links;    // the SONAME links that are missing or wrong
  Strings other_names;  // of what cannot be a library, subfolders among it
};

// The entries count on the links being made, unless this is a fallback.
FolderScan scan_folder(const ConfinedRoot& root, const LibraryFolder& folder,
                       const KnownLibraries& known, Attempt attempt);

}  // namespace nvshim::hook
