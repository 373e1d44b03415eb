// Changing a configuration file as text, so that every other byte stays: comments, order, spacing.
#pragma once

#include <string>

#include "common/json.hpp"
#include "common/text.hpp"

namespace nvshim::engines {

enum class Syntax { toml, json };

class Editor {
 public:
  // Throws, naming the file and line, if the text is not valid.
  Editor(Syntax syntax, std::string text, std::string name);

  const std::string& text() const { return text_; }
  Json document() const;
  // Null if it is not set.
  Json get(const Strings& key) const;

  // Each edit is checked by reading the result: it changes that key and nothing else, or throws.
  // A table is set member by member, and members that it does not mention stay.
  void set(const Strings& key, const Json& value);
  void erase(const Strings& key);

 private:
  Json parse(const std::string& text) const;
  void accept_first_that_works(const Strings& candidates, const Json& wanted, const Strings& key);

  Syntax syntax_;
  std::string text_;
  std::string name_;
};

// The value at `key`, or null.
Json value_at(const Json& document, const Strings& key);
// The same if it is text, or else "".
std::string text_at(const Json& document, const Strings& key);
Strings operator+(Strings key, const Strings& more);
// The keys that two documents set differently. Order, nulls and empty tables do not count.
Strings differing_keys(const Json& a, const Json& b);

}  // namespace nvshim::engines
