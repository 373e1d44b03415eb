#include "engines/editor.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/toml.hpp"
#include "engines/toml_text.hpp"

namespace nvshim::engines {
namespace {

// The functions down to json_without splice a valid JSON text, by offsets into it.
struct JsonMember {
  std::string name;
  std::size_t begin = 0;
  std::size_t value_begin = 0;
  std::size_t end = 0;
};

struct JsonObject {
  std::size_t open = 0;
  std::size_t close = 0;
  std::vector<JsonMember> members;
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

JsonObject read_object(const std::string& text, std::size_t open) {
  JsonObject object{open, text.find_first_not_of(blanks, open + 1)};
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

// Returns "" unless only blanks stand between the start of the line and `at`.
std::string indent_at(const std::string& text, std::size_t at) {
  const std::size_t start = text.rfind('\n', at) + 1;
  return text.find_first_not_of(" \t", start) == at ? text.substr(start, at - start) : "";
}

// New members follow the file's own indentation and line ends.
std::string json_with(std::string text, const Strings& key, const Json& value) {
  if (trim(without_bom(text)).empty()) text = "{}\n";
  JsonObject object = read_object(text, text.find('{'));
  std::string step = object.members.empty() ? "" : indent_at(text, object.members[0].begin);
  if (step.empty()) step = "    ";
  const std::string newline = cut(text, "\r\n") ? "\r\n" : "\n";

  std::string margin = newline;
  for (auto name = key.begin();; ++name, margin += step) {
    const bool is_last = name + 1 == key.end();
    const auto member = std::ranges::find(object.members, *name, &JsonMember::name);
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

// The key must be there.
std::string json_without(std::string text, const Strings& key) {
  JsonObject object = read_object(text, text.find('{'));
  for (auto name = key.begin(); name + 1 != key.end(); ++name)
    object =
        read_object(text, std::ranges::find(object.members, *name, &JsonMember::name)->value_begin);
  const auto member = std::ranges::find(object.members, key.back(), &JsonMember::name);
  // A member takes the comma before it along, or else the one after it.
  if (member != object.members.begin())
    return text.erase((member - 1)->end, member->end - (member - 1)->end);
  if (object.members.size() > 1)
    return text.erase(member->begin, (member + 1)->begin - member->begin);
  return text.erase(object.open + 1, object.close - object.open - 1);
}

void collect_settings(const Json& value, const Strings& key,
                      std::map<std::string, std::string>& into) {
  if (value.is_object())
    for (const auto& [name, member] : value.items())
      collect_settings(member, key + Strings{name}, into);
  else if (!value.is_null())
    into[toml_key(key)] = toml_value(value);
}

}  // namespace

Json value_at(const Json& document, const Strings& key) {
  const Json* at = &document;
  for (const std::string& name : key) {
    if (!at->is_object() || !at->contains(name)) return nullptr;
    at = &at->at(name);
  }
  return *at;
}

std::string text_at(const Json& document, const Strings& key) {
  const Json value = value_at(document, key);
  return value.is_string() ? value.get<std::string>() : "";
}

Strings member_names(const Json& object) {
  Strings names;
  if (object.is_object())
    for (const auto& member : object.items()) names.push_back(member.key());
  return names;
}

Strings operator+(Strings key, const Strings& more) {
  append(key, more);
  return key;
}

Strings differing_keys(const Json& a, const Json& b) {
  std::map<std::string, std::string> first;
  std::map<std::string, std::string> second;
  collect_settings(a, {}, first);
  collect_settings(b, {}, second);
  Strings keys;
  for (const auto& [key, value] : first)
    if (const auto other = second.extract(key); !other || other.mapped() != value)
      keys.push_back(key);
  for (const auto& [key, value] : second) keys.push_back(key);
  return keys;
}

Json parse_document(Syntax syntax, const std::string& text, const std::string& name) {
  const Remedy remedy{"correct the file"};
  if (syntax == Syntax::toml) {
    auto parsed = parse_toml(toml_with_inline_tables_joined(text));
    if (const auto* error = std::get_if<TomlError>(&parsed))
      throw Error{fmt::format("{}:{}: {}", printable(name), error->line, error->cause), remedy};
    return std::get<Json>(std::move(parsed));
  }
  return with_context(printable(name), remedy, [&] {
    Json document =
        trim(without_bom(text)).empty() ? Json::object() : parse_json(text, RepeatedKeys::refuse);
    if (!document.is_object()) throw Error{"it is not a JSON object"};
    return document;
  });
}

Editor::Editor(Syntax syntax, std::string text, std::string name)
    : syntax_{syntax}, text_{std::move(text)}, name_{std::move(name)} {
  document();
}

Json Editor::document() const { return parse_document(syntax_, text_, name_); }
Json Editor::get(const Strings& key) const { return value_at(document(), key); }

Strings Editor::spelling_of(Strings key) const {
  Json table = document();
  for (std::string& name : key) {
    if (!table.contains(name))
      for (const std::string& member : member_names(table))
        if (equals_ignoring_case(member, name)) name = member;
    table = value_at(table, {name});
  }
  return key;
}

void Editor::accept_first_that_works(const Strings& candidates, const Json& wanted,
                                     const Strings& key) {
  for (const std::string& candidate : candidates) {
    const auto parsed = result_of([&] { return parse_document(syntax_, candidate, name_); });
    if (parsed.fault || !differing_keys(parsed.value, wanted).empty()) continue;
    text_ = candidate;
    return;
  }
  throw Error{fmt::format("{}: cannot change {} and nothing else", printable(name_), toml_key(key)),
              Remedy{"change it by hand"}};
}

void Editor::set(const Strings& key, const Json& value) {
  if (value.is_object()) {
    // Plain values come first, so that they land above the tables within.
    for (const bool tables : {false, true})
      for (const auto& [name, member] : value.items())
        if (member.is_object() == tables) set(key + Strings{name}, member);
    return;
  }
  Json wanted = document();
  Json* place = &wanted;
  for (const std::string& name : key) {
    if (!place->is_null() && !place->is_object()) return accept_first_that_works({}, wanted, key);
    place = &(*place)[name];
  }
  if (std::exchange(*place, value) == value) return;
  accept_first_that_works(syntax_ == Syntax::toml ? toml_ways_to_set(text_, key, wanted)
                                                  : Strings{json_with(text_, key, value)},
                          wanted, key);
}

void Editor::set_plain(const Strings& key, const std::variant<bool, std::string, Strings>& value) {
  std::visit([&](const auto& held) { set(key, held); }, value);
}

void Editor::erase(const Strings& key) {
  Json wanted = document();
  if (value_at(wanted, key).is_null()) return;
  Json* parent = &wanted;
  for (auto name = key.begin(); name + 1 != key.end(); ++name) parent = &parent->at(*name);
  parent->erase(key.back());
  accept_first_that_works(
      {syntax_ == Syntax::toml ? toml_without(text_, key) : json_without(text_, key)}, wanted, key);
}

}  // namespace nvshim::engines
