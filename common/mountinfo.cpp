#include "common/mountinfo.hpp"

#include "common/files.hpp"

namespace nvshim {
namespace {

// The kernel writes a space or a backslash as a backslash and three octal digits.
std::string unescape(std::string_view field) {
  std::string text;
  for (std::size_t at = 0; at < field.size(); ++at) {
    const auto code =
        field[at] == '\\' ? parse_integer<unsigned char>(field.substr(at + 1, 3), 8) : std::nullopt;
    text += code ? static_cast<char>(*code) : field[at];
    if (code) at += 3;
  }
  return text;
}

}  // namespace

std::vector<MountEntry> parse_mountinfo(std::string_view text) {
  std::vector<MountEntry> entries;
  for (const std::string_view line : split(text, '\n')) {
    const auto halves = cut(line, " - ");
    if (!halves) continue;
    const auto mount = split(halves->first, ' ');
    const auto source = split(halves->second, ' ');
    if (mount.size() < 5) continue;
    entries.push_back({.id = std::string{mount[0]},
                       .parent_id = std::string{mount[1]},
                       .device = std::string{mount[2]},
                       .root = unescape(mount[3]),
                       .point = unescape(mount[4]),
                       .is_read_only = mount.size() > 5 && mount[5].starts_with("ro"),
                       .is_shared = cut(halves->first, " shared:").has_value(),
                       .type = std::string{source.front()},
                       .options = std::string{source.back()}});
  }
  return entries;
}

std::string read_own_mountinfo() { return read_file("/proc/self/mountinfo", 256 * mebibyte); }

}  // namespace nvshim
