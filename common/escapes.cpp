#include "common/escapes.hpp"

#include <algorithm>
#include <bit>
#include "common/format.hpp"

namespace nvshim {
namespace {

bool needs_escape(unsigned code) {
  return (code >= 0x7f && code <= 0x9f) || code == 0x2028 || code == 0x2029 || code == 0xfeff ||
         code == 0xfffe || code == 0xffff;
}

}  // namespace

std::string with_portable_escapes(std::string_view json) {
  std::string escaped;
  while (!json.empty()) {
    const auto lead = static_cast<unsigned char>(json.front());
    const auto ones = static_cast<std::size_t>(std::countl_one(lead));
    const std::string_view character = json.substr(0, std::max<std::size_t>(ones, 1));
    unsigned code = lead & (0x7fU >> ones);
    for (const char byte : character.substr(1))
      code = code << 6 | (static_cast<unsigned char>(byte) & 0x3fU);
    if (needs_escape(code))
      escaped += fmt::format("\\u{:04x}", code);
    else
      escaped += character;
    json.remove_prefix(character.size());
  }
  return escaped;
}

}  // namespace nvshim
