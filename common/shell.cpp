#include "common/shell.hpp"

#include "common/format.hpp"

namespace nvshim {
namespace {

std::string shell_word(const std::string& text) {
  const auto needs_no_quotes = [](char c) {
    return is_letter(c) || is_digit(c) || contains(std::string_view{"/._-=:@+,"}, c);
  };
  if (!text.empty() && std::ranges::all_of(text, needs_no_quotes)) return text;
  const auto is_plain = [](char c) { return c >= ' ' && c <= '~' && c != '\'' && c != '`'; };
  if (std::ranges::all_of(text, is_plain)) return fmt::format("'{}'", text);
  std::string word = "$'";
  for (const char c : text)
    word += is_plain(c) && c != '\\' ? std::string{c}
                                     : fmt::format("\\{:03o}", static_cast<unsigned char>(c));
  return word + "'";
}

}  // namespace

ShellLine::ShellLine(const Strings& words) {
  for (const std::string& word : words) text_ += (text_.empty() ? "" : " ") + shell_word(word);
}

ShellLine ShellLine::comment(const Line& advice) {
  ShellLine line;
  line.text_ = "# " + advice.str();
  return line;
}

ShellLine ShellLine::then(const ShellLine& next) const {
  ShellLine both = *this;
  both.text_ += (text_.empty() || next.text_.empty() ? "" : " && ") + next.text_;
  return both;
}

}  // namespace nvshim
