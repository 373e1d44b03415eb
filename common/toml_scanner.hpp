// Telling TOML's structure from its strings and comments, without parsing it.
#pragma once

#include <algorithm>
#include <string>
#include <string_view>

namespace nvshim {

class TomlScanner {
 public:
  explicit TomlScanner(std::string_view text) : text_{text} {}

  bool done() const { return at_ >= text_.size(); }
  std::size_t position() const { return at_; }

  // Returns the next character. A whole string reads as its quote, and a whole comment as '#'.
  char next() {
    const char c = text_[at_++];
    if (c == '#') at_ = std::min(text_.find('\n', at_), text_.size());
    if (c == '"' || c == '\'') skip_string(c);
    return c;
  }

 private:
  void skip_string(char quote) {
    const std::string triple(3, quote);
    const bool multi_line = text_.substr(at_ - 1).starts_with(triple);
    for (at_ += multi_line ? 2 : 0; !done(); ++at_) {
      if (!multi_line && text_[at_] == '\n') return;
      if (quote == '"' && text_[at_] == '\\' && !text_.substr(at_ + 1).starts_with('\n')) {
        ++at_;
      } else if (multi_line ? text_.substr(at_).starts_with(triple) : text_[at_] == quote) {
        ++at_;
        while (multi_line && !done() && text_[at_] == quote) ++at_;
        return;
      }
    }
    at_ = text_.size();
  }

  std::string_view text_;
  std::size_t at_ = 0;
};

}  // namespace nvshim
