#include "engines/json_text.hpp"

#include <fmt/core.h>

#include <nlohmann/json.hpp>

namespace nvshim::engines {
namespace {

// Offsets into the text.
struct Member {
  std::string name;
  std::size_t begin = 0;
  std::size_t value_begin = 0;
  std::size_t end = 0;
};

struct Object {
  std::size_t open = 0;
  std::size_t close = 0;
  std::vector<Member> members;
};

constexpr const char* blanks = " \t\r\n";

std::size_t end_of_value(const std::string& text, std::size_t at) {
  if (!contains(std::string_view{"\"[{"}, text[at])) return text.find_first_of(" \t\r\n,]}", at);
  int depth = 0;
  do {
    if (text[at] == '"')
      for (++at; text[at] != '"'; ++at) at += text[at] == '\\' ? 1U : 0U;
    else
      depth += text[at] == '[' || text[at] == '{' ? 1 : text[at] == ']' || text[at] == '}' ? -1 : 0;
    ++at;
  } while (depth > 0);
  return at;
}

Object read_object(const std::string& text, std::size_t open) {
  Object object{open, text.find_first_not_of(blanks, open + 1)};
  while (text[object.close] != '}') {
    const std::size_t begin = text.find('"', object.close);
    const std::size_t name_end = end_of_value(text, begin);
    const std::size_t value = text.find_first_not_of(blanks, text.find(':', name_end) + 1);
    object.members.push_back({Json::parse(text.substr(begin, name_end - begin)).get<std::string>(),
                              begin, value, end_of_value(text, value)});
    object.close = text.find_first_not_of(blanks, object.members.back().end);
  }
  return object;
}

// What stands between the start of the line and `at`, if that is only blanks.
std::string indent_at(const std::string& text, std::size_t at) {
  const std::size_t start = text.rfind('\n', at) + 1;
  return text.find_first_not_of(" \t", start) == at ? text.substr(start, at - start) : "";
}

}  // namespace

std::string json_with(std::string text, const Strings& key, const Json& value) {
  if (trim(without_bom(text)).empty()) text = "{}\n";
  Object object = read_object(text, text.find('{'));
  std::string step = object.members.empty() ? "" : indent_at(text, object.members[0].begin);
  if (step.empty()) step = "    ";
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";

  std::string margin = newline;
  for (auto name = key.begin();; ++name, margin += step) {
    const bool is_last = name + 1 == key.end();
    const auto member = std::ranges::find(object.members, *name, &Member::name);
    if (member != object.members.end() && !is_last && text[member->value_begin] == '{') {
      object = read_object(text, member->value_begin);
      continue;
    }
    // A missing object is made empty, and filled on the next round.
    const std::string literal = is_last ? dump_json(value) : "{}";
    if (member != object.members.end())
      text.replace(member->value_begin, member->end - member->value_begin, literal);
    else if (const std::string line =
                 fmt::format("{}{}{}: {}", margin, step, json_string(*name), literal);
             object.members.empty())
      text.replace(object.open + 1, object.close - object.open - 1, line + margin);
    else
      text.insert(object.members.back().end, "," + line);
    return is_last ? text : json_with(text, key, value);
  }
}

std::string json_without(std::string text, const Strings& key) {
  Object object = read_object(text, text.find('{'));
  for (auto name = key.begin(); name + 1 != key.end(); ++name)
    object =
        read_object(text, std::ranges::find(object.members, *name, &Member::name)->value_begin);
  const auto member = std::ranges::find(object.members, key.back(), &Member::name);
  // With the comma before it, or else the one after it.
  if (member != object.members.begin())
    return text.erase((member - 1)->end, member->end - (member - 1)->end);
  if (object.members.size() > 1)
    return text.erase(member->begin, (member + 1)->begin - member->begin);
  return text.erase(object.open + 1, object.close - object.open - 1);
}

}  // namespace nvshim::engines
