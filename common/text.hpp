// Small string and list helpers. Only ASCII letters have a case here.
#pragma once

#include <algorithm>
#include <charconv>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace nvshim {

using Strings = std::vector<std::string>;

constexpr bool is_digit(char c) { return c >= '0' && c <= '9'; }
constexpr bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

std::string_view trim(std::string_view text);
std::size_t count_lines(std::string_view text);  // counts newline characters
std::string lowercase(std::string_view text);
bool equals_ignoring_case(std::string_view a, std::string_view b);
std::string_view without_bom(std::string_view text);

// Returns the text before and after the first separator, if there is one.
std::optional<std::pair<std::string_view, std::string_view>> cut(std::string_view text,
                                                                 std::string_view separator);
// Keeps empty pieces too. The pieces point into `text`.
std::vector<std::string_view> split(std::string_view text, char separator);
// Returns the trimmed, non-empty items of a list such as "a, b,".
Strings split_list(std::string_view text, char separator = ',');
std::string join(const Strings& items, std::string_view separator = ", ");
// Joins the items, and ends a long list with "and N more".
std::string summarize(const Strings& items, std::size_t most = 24);
// Makes text safe for a message: anything but a plain word or path is quoted, escaped and cut.
std::string printable(std::string_view text);

// Text that is safe to show, whoever wrote it. Line breaks, escape sequences, characters that
// reverse the text and bytes that are not UTF-8 are escaped. Errors, logs and reports print only
// these, so a message that forgot printable() is merely harder to read.
class Line {
 public:
  Line(std::string_view text);
  Line(const std::string& text) : Line{std::string_view{text}} {}
  Line(const char* text) : Line{std::string_view{text}} {}

  const std::string& str() const { return text_; }

 private:
  std::string text_;
};

// Returns the candidate with the smallest edit distance to `word`.
std::string nearest(std::string_view word, const Strings& candidates);

// Returns nothing unless the whole of `text` is a number that fits.
template <typename Integer>
std::optional<Integer> parse_integer(std::string_view text, int base = 10) {
  Integer value{};
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value, base);
  if (failure != std::errc{} || end != text.data() + text.size()) return std::nullopt;
  return value;
}

template <typename List, typename Item>
bool contains(const List& list, const Item& item) {
  return std::find(std::begin(list), std::end(list), item) != std::end(list);
}

template <typename Item>
void append(std::vector<Item>& list, const std::vector<Item>& more) {
  list.insert(list.end(), more.begin(), more.end());
}

// The search is linear, so this suits only short lists.
template <typename Item>
void append_new(std::vector<Item>& list, Item item) {
  if (!contains(list, item)) list.push_back(std::move(item));
}

}  // namespace nvshim
