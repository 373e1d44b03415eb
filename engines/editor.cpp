#include "engines/editor.hpp"

#include <map>
#include <nlohmann/json.hpp>

#include "common/error.hpp"
#include "common/toml.hpp"
#include "engines/json_text.hpp"
#include "engines/toml_text.hpp"

namespace nvshim::engines {
namespace {

void collect_settings(const Json& value, const Strings& key,
                      std::map<std::string, std::string>& into) {
  if (!value.is_object() && !value.is_null()) into[toml_key(key)] = toml_value(value);
  if (value.is_object())
    for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
      collect_settings(member, key + Strings{name}, into);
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

Editor::Editor(Syntax syntax, std::string text, std::string name)
    : syntax_{syntax}, text_{std::move(text)}, name_{std::move(name)} {
  document();
}

Json Editor::parse(const std::string& text) const {
  const Remedy remedy{"correct the file"};
  if (syntax_ == Syntax::toml) {
    auto parsed = parse_toml(text);
    if (const auto* error = std::get_if<TomlError>(&parsed))
      throw Error{fmt::format("{}:{}: {}", printable(name_), error->line, error->cause), remedy};
    return std::get<Json>(std::move(parsed));
  }
  try {
    Json document =
        trim(without_bom(text)).empty() ? Json::object() : parse_json(text, RepeatedKeys::refuse);
    if (!document.is_object()) throw Error{"it is not a JSON object"};
    return document;
  } catch (Error& error) {
    error.add_context("{}", printable(name_));
    error.suggest(remedy.text);
    throw;
  }
}

Json Editor::document() const { return parse(text_); }
Json Editor::get(const Strings& key) const { return value_at(document(), key); }

void Editor::accept_first_that_works(const Strings& candidates, const Json& wanted,
                                     const Strings& key) {
  for (const std::string& candidate : candidates) {
    try {
      if (!differing_keys(parse(candidate), wanted).empty()) continue;
    } catch (const Error&) {
      continue;
    }
    text_ = candidate;
    return;
  }
  throw Error{fmt::format("{}: cannot change {} and nothing else", printable(name_), toml_key(key)),
              Remedy{"change it by hand"}};
}

void Editor::set(const Strings& key, const Json& value) {
  if (value.is_object()) {
    // Plain values first, so that they land above the tables within.
    for (const bool tables : {false, true})
      for (const auto& [name, member] : value.get_ref<const Json::object_t&>())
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

void Editor::erase(const Strings& key) {
  Json wanted = document();
  if (value_at(wanted, key).is_null()) return;
  Json* parent = &wanted;
  for (auto name = key.begin(); name + 1 != key.end(); ++name) parent = &parent->at(*name);
  parent->erase(key.back());
  accept_first_that_works(
      {syntax_ == Syntax::toml ? toml_without(text_, key, wanted) : json_without(text_, key)},
      wanted, key);
}

}  // namespace nvshim::engines
