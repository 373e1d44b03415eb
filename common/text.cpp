#include "common/text.hpp"

#include <functional>
#include <numeric>

#include "common/format.hpp"

namespace nvshim {
namespace {

constexpr std::size_t longest_shown = 512;

char lower(char c) { return c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c; }

std::size_t edit_distance(std::string_view a, std::string_view b) {
  std::vector<std::size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    std::size_t diagonal = row[0]++;
    for (std::size_t j = 1; j < row.size(); ++j) {
      const std::size_t replaced = diagonal + (letter == b[j - 1] ? 0 : 1);
      diagonal = std::exchange(row[j], std::min({replaced, row[j] + 1, row[j - 1] + 1}));
    }
  }
  return row.back();
}

}  // namespace

std::string_view trim(std::string_view text) {
  constexpr std::string_view blanks = " \t\r\n\v\f";
  const std::size_t first = text.find_first_not_of(blanks);
  if (first == std::string_view::npos) return {};
  return text.substr(first, text.find_last_not_of(blanks) - first + 1);
}

std::size_t count_lines(std::string_view text) {
  return static_cast<std::size_t>(std::ranges::count(text, '\n'));
}

std::string lowercase(std::string_view text) {
  std::string result{text};
  std::ranges::transform(result, result.begin(), lower);
  return result;
}

bool equals_ignoring_case(std::string_view a, std::string_view b) {
  return std::ranges::equal(a, b, {}, lower, lower);
}

std::string_view without_bom(std::string_view text) {
  constexpr std::string_view bom = "\xEF\xBB\xBF";
  return text.starts_with(bom) ? text.substr(bom.size()) : text;
}

std::optional<std::pair<std::string_view, std::string_view>> cut(std::string_view text,
                                                                 std::string_view separator) {
  const std::size_t at = text.find(separator);
  if (at == std::string_view::npos) return std::nullopt;
  return std::pair{text.substr(0, at), text.substr(at + separator.size())};
}

std::vector<std::string_view> split(std::string_view text, char separator) {
  constexpr std::size_t enough_for_most_paths = 8;
  std::vector<std::string_view> pieces;
  pieces.reserve(enough_for_most_paths);
  for (std::size_t end = 0; (end = text.find(separator)) != std::string_view::npos;) {
    pieces.push_back(text.substr(0, end));
    text.remove_prefix(end + 1);
  }
  pieces.push_back(text);
  return pieces;
}

Strings split_list(std::string_view text, char separator) {
  Strings items;
  for (const std::string_view piece : split(text, separator))
    if (const std::string_view item = trim(piece); !item.empty()) items.emplace_back(item);
  return items;
}

std::string join(const Strings& items, std::string_view separator) {
  std::string text;
  for (const std::string& item : items) {
    if (&item != items.data()) text += separator;
    text += item;
  }
  return text;
}

std::string summarize(const Strings& items, std::size_t most) {
  if (items.size() <= most) return join(items);
  const Strings shown(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(most));
  return fmt::format("{} and {} more", join(shown), items.size() - most);
}

std::string printable(std::string_view text) {
  if (text.size() > longest_shown) return fmt::format("{:?}...", text.substr(0, longest_shown));
  const bool plain = !text.empty() && std::ranges::all_of(text, [](char c) {
    return is_letter(c) || is_digit(c) || contains(std::string_view{"/._-=:@+"}, c);
  });
  return plain ? std::string{text} : fmt::format("{:?}", text);
}

Line::Line(std::string_view text) {
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~'; };
  for (auto next = text.begin(); next != text.end();) {
    const auto unusual = std::find_if_not(next, text.end(), is_plain);
    text_.append(next, unusual);
    next = std::find_if(unusual, text.end(), is_plain);
    const std::string quoted = fmt::format("{:?}", std::string_view{unusual, next});
    text_.append(quoted, 1, quoted.size() - 2);
  }
}

std::string nearest(std::string_view word, const Strings& candidates) {
  const auto distance = std::bind_front(edit_distance, word.substr(0, longest_shown));
  return candidates.empty() ? "" : std::ranges::min(candidates, {}, distance);
}

}  // namespace nvshim
