#include "engines/diff.hpp"

#include <cstdint>
#include <span>

#include "common/format.hpp"
#include "common/text.hpp"

namespace nvshim::engines {
namespace {

constexpr std::size_t context = 3;
// Past this many cells no table is built, and the diff may be longer than it need be.
constexpr std::size_t largest_table = std::size_t{1} << 24;

struct MarkedLine {
  char mark;
  std::string_view text;
};
using Lines = std::span<const std::string_view>;

// Each line keeps its newline.
std::vector<std::string_view> lines_of(std::string_view text) {
  std::vector<std::string_view> lines;
  for (; !text.empty(); text.remove_prefix(lines.back().size()))
    lines.push_back(text.substr(0, std::min(text.find('\n'), text.size() - 1) + 1));
  return lines;
}

// Marks each line as kept, removed or added, by the longest common subsequence.
std::vector<MarkedLine> align(Lines old_lines, Lines new_lines) {
  std::vector<MarkedLine> result;
  const auto [old_rest, new_rest] = std::ranges::mismatch(old_lines, new_lines);
  for (const std::string_view line : Lines{old_lines.begin(), old_rest})
    result.push_back({' ', line});
  old_lines = {old_rest, old_lines.end()};
  new_lines = {new_rest, new_lines.end()};
  const std::size_t width = new_lines.size() + 1;
  const bool fits = (old_lines.size() + 1) * width <= largest_table;
  std::vector<std::uint16_t> common(fits ? (old_lines.size() + 1) * width : 0);
  for (std::size_t i = fits ? old_lines.size() : 0; i-- > 0;)
    for (std::size_t j = new_lines.size(); j-- > 0;)
      common[i * width + j] =
          old_lines[i] == new_lines[j]
              ? static_cast<std::uint16_t>(common[(i + 1) * width + j + 1] + 1)
              : std::max(common[(i + 1) * width + j], common[i * width + j + 1]);

  for (std::size_t i = 0, j = 0; i < old_lines.size() || j < new_lines.size();) {
    const bool both = i < old_lines.size() && j < new_lines.size();
    if (both && old_lines[i] == new_lines[j]) {
      result.push_back({' ', old_lines[i++]});
      ++j;
    } else if (both ? !fits || common[(i + 1) * width + j] >= common[i * width + j + 1]
                    : i < old_lines.size()) {
      result.push_back({'-', old_lines[i++]});
    } else {
      result.push_back({'+', new_lines[j++]});
    }
  }
  return result;
}

}  // namespace

std::string unified_diff(const std::string& path, const std::optional<std::string>& before,
                         const std::optional<std::string>& after) {
  if (before == after) return "";
  const std::string old_text = before.value_or("");
  const std::string new_text = after.value_or("");
  const std::vector<MarkedLine> lines = align(lines_of(old_text), lines_of(new_text));
  std::vector<bool> shown(lines.size() + 1);
  for (std::size_t i = 0; i < lines.size(); ++i)
    for (std::size_t near = i - std::min(i, context); lines[i].mark != ' ' && near <= i + context;
         ++near)
      if (near < lines.size()) shown[near] = true;

  std::string out =
      fmt::format("--- {}\n+++ {}\n", before ? path : "/dev/null", after ? path : "/dev/null");
  std::size_t old_seen = 0;
  std::size_t new_seen = 0;
  for (std::size_t i = 0; i < lines.size();) {
    const std::size_t old_start = old_seen;
    const std::size_t new_start = new_seen;
    const bool is_hunk = shown[i];
    std::string hunk;
    for (; i < lines.size() && shown[i] == is_hunk; ++i) {
      old_seen += lines[i].mark == '+' ? 0U : 1U;
      new_seen += lines[i].mark == '-' ? 0U : 1U;
      hunk += fmt::format("{}{}{}", lines[i].mark, lines[i].text,
                          lines[i].text.ends_with('\n') ? "" : "\n\\ No newline at end of file\n");
    }
    if (is_hunk)
      out += fmt::format("@@ -{},{} +{},{} @@\n{}", std::min(old_start + 1, old_seen),
                         old_seen - old_start, std::min(new_start + 1, new_seen),
                         new_seen - new_start, hunk);
  }
  return out;
}

}  // namespace nvshim::engines
