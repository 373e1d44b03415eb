#include "hook/ldcache/trusted_names.hpp"

#include <dirent.h>

#include "driver/driver_files.hpp"

namespace nvshim::hook {
namespace {

// Returns the name up to and with its first ".so".
std::string_view family_name(std::string_view name) {
  const std::size_t suffix = name.find(".so");
  return suffix == std::string_view::npos ? name : name.substr(0, suffix + 3);
}

bool is_trusted_family(std::span<const FolderEntry> names, const CachedLibraries& cached) {
  const auto is_listed = [&](const FolderEntry& entry, unsigned char type) {
    const auto found = cached.by_name.find(entry.name);
    return entry.type == type && found != cached.by_name.end() && found->second.is_trusted;
  };
  const FolderEntry& file = names.back();
  // Only a look-up tells a mounted driver from the image's copy, or from an empty mount point.
  if (driver::is_named_like_driver_library(file.name)) return false;
  // The linker's name, libx.so, may come first.
  if (names.size() > 1 && names[0].name == family_name(file.name)) {
    if (!is_listed(names[0], DT_LNK)) return false;
    names = names.subspan(1);
  }
  if (names.size() == 1) return is_listed(file, DT_REG);
  const std::string& soname = names[0].name;
  return names.size() == 2 && is_listed(names[0], DT_LNK) && file.type == DT_REG &&
         file.name.starts_with(soname) && file.name[soname.size()] == '.' &&
         !cached.by_name.contains(file.name);
}

}  // namespace

std::vector<Family> families_of(std::span<const FolderEntry> names, const CachedLibraries& cached) {
  std::vector<Family> families;
  while (!names.empty()) {
    const std::string_view shared = family_name(names[0].name);
    std::size_t count = 1;
    while (count < names.size() && names[count].name.starts_with(shared)) ++count;
    families.push_back({names.first(count), is_trusted_family(names.first(count), cached)});
    names = names.subspan(count);
  }
  return families;
}

Family* family_of(std::vector<Family>& families, std::string_view name) {
  const auto name_of = [](const Family& family) { return family_name(family.names[0].name); };
  const auto found = std::ranges::lower_bound(families, family_name(name), {}, name_of);
  return found != families.end() && name_of(*found) == family_name(name) ? &*found : nullptr;
}

}  // namespace nvshim::hook
