// Reading the few facts we need from a shared library. It may be hostile, so every read is bounded.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/fd.hpp"

namespace nvshim {

struct SharedLibrary {
  std::string soname;  // empty if it has none
  bool is_64_bit = false;
  std::uint16_t machine = 0;
  std::int32_t cache_flags = 0;  // its architecture, as ld.so.cache spells it; 0 if unknown
  std::uint32_t isa_level = 0;   // on x86, the level that it needs: 0 for the baseline, 1 for v2
};

// Returns nothing unless the file is a well-formed shared library in this machine's byte order.
std::optional<SharedLibrary> read_shared_library(const Fd& file);

// Returns the contents of the first note from `owner` in the section of that name.
std::optional<std::string> read_elf_note(const Fd& file, std::string_view section,
                                         std::string_view owner);

}  // namespace nvshim
