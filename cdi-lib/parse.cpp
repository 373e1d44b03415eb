#include "cdi-lib/parse.hpp"

#include <nlohmann/json.hpp>

#include "cdi-lib/fields.hpp"
#include "cdi-lib/validate.hpp"
#include "cdi-lib/yaml_reader.hpp"
#include "common/error.hpp"
#include "common/files.hpp"

namespace nvshim::cdi {
namespace {

template <Mapping Struct>
void decode(const Json& from, Struct& into);

void decode(const Json& from, std::string& text) {
  if (from.is_structured()) throw Error{"must be text"};
  text = scalar_text(from);
  if (contains(text, '\0')) throw Error{"must not hold a NUL character"};
}

void decode(const Json& from, bool& flag) {
  if (!from.is_boolean()) throw Error{"must be true or false"};
  flag = from.get<bool>();
}

template <std::integral Integer>
void decode(const Json& from, Integer& number) {
  if (!from.is_number_unsigned() || !std::in_range<Integer>(from.get<std::uint64_t>()))
    throw Error{fmt::format("must be a whole number from 0 to {}, without quotes",
                            std::numeric_limits<Integer>::max())};
  number = from.get<Integer>();
}

void decode(const Json& from, oci::StringMap& map) {
  if (!from.is_object()) throw Error{"must be a mapping"};
  for (const auto& [key, value] : from.get_ref<const Json::object_t&>()) {
    std::string& text = map[key];
    if (!value.is_null()) decode(value, text);
  }
}

template <typename Value>
void decode(const Json& from, std::optional<Value>& value) {
  decode(from, value.emplace());
}

template <typename Item>
void decode(const Json& from, std::vector<Item>& items) {
  if (!from.is_array()) throw Error{"must be a list"};
  items.reserve(from.size());
  for (const Json& item : from) {
    try {
      if (item.is_null()) throw Error{"is empty"};
      decode(item, items.emplace_back());
    } catch (Error& error) {
      error.add_context("item {}", &item - &from.front() + 1);
      throw;
    }
  }
}

// Names match in any letter case, as in the engines. A null leaves its field at the default.
template <Mapping Struct>
void decode(const Json& from, Struct& into) {
  if (!from.is_object()) throw Error{"must be a mapping"};
  std::vector<std::string_view> seen;
  for (const auto& member : from.get_ref<const Json::object_t&>()) {
    const auto decode_if_named = [&](std::string_view name, auto& value) {
      if (!equals_ignoring_case(member.first, name)) return false;
      with_context(std::string{name}, {}, [&] {
        if (contains(seen, name)) throw Error{"is repeated"};
        seen.push_back(name);
        if (!member.second.is_null()) decode(member.second, value);
      });
      return true;
    };
    const auto decode_one_of = [&](const auto&... field) {
      if (!(decode_if_named(field.first, into.*field.second) || ...))
        throw Error{fmt::format("unknown field {} (the nearest is {})", printable(member.first),
                                nearest(member.first, {std::string{field.first}...}))};
    };
    std::apply(decode_one_of, fields<Struct>);
  }
}

Json read_document(std::string_view text) {
  if (!trim(without_bom(text)).starts_with('{')) return read_yaml(text);
  try {
    return parse_json(text, RepeatedKeys::refuse);
  } catch (const Error&) {
    // YAML's flow style starts the same way, and engines accept it.
    Result<Json> as_yaml = result_of([&] { return read_yaml(text); });
    if (as_yaml.fault) throw;
    return std::move(as_yaml.value);
  }
}

}  // namespace

Spec parse_spec(std::string_view text) {
  const Json document = read_document(text);
  if (document.is_null()) throw Error{"the file is empty"};
  Spec spec;
  decode(document, spec);
  validate(spec);
  return spec;
}

Spec load_spec(const std::string& path) {
  const std::string text = read_file(path, max_document_size);
  return with_context(printable(path), Remedy{"correct the file, or generate it again"},
                      [&] { return parse_spec(text); });
}

}  // namespace nvshim::cdi
