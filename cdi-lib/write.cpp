#include "cdi-lib/write.hpp"

#include <nlohmann/json.hpp>

#include "cdi-lib/fields.hpp"
#include "cdi-lib/parse.hpp"
#include "cdi-lib/validate.hpp"
#include "cdi-lib/yaml_reader.hpp"
#include "common/error.hpp"

namespace nvshim::cdi {
namespace {

template <typename Value>
Json encode(const Value& value) {
  if constexpr (Mapping<Value>) {
    Json object = Json::object();
    const auto add = [&]<typename Member>(const char* name, const Member& member) {
      if (member != Member{}) append_member(object, name, encode(member));
    };
    std::apply([&](auto... field) { (add(field.first, value.*field.second), ...); }, fields<Value>);
    return object;
  } else if constexpr (requires { value.has_value(); }) {
    return encode(*value);
  } else if constexpr (requires { requires Mapping<typename Value::value_type>; }) {
    Json list = Json::array();
    for (const auto& item : value) list.push_back(encode(item));
    return list;
  } else {
    return value;
  }
}

// Leaves out the quotes only where every YAML parser would still read the same string.
std::string yaml_scalar(const Json& value) {
  if (!value.is_string()) return dump_json(value);
  const auto& text = value.get_ref<const std::string&>();
  const bool has_letter = std::ranges::any_of(text, is_letter);
  const bool plain = printable(text) == text && !text.ends_with(':') &&
                     !contains(std::string_view{"@:=+"}, text[0]) &&
                     type_plain_scalar(text).is_string() && !text.starts_with("---") &&
                     (has_letter ? !is_digit(text[0]) && (text[0] != '.' || contains(text, '/'))
                                 : std::ranges::count(text, '.') > 1);
  return plain ? text : json_string(text);
}

// `first` stands before the first line, and `indent` before the others.
void write_yaml(std::string& out, const Json& container, const std::string& first,
                const std::string& indent) {
  for (auto item = container.begin(); item != container.end(); ++item) {
    const std::string& margin = item == container.begin() ? first : indent;
    const std::string label = container.is_array() ? "-" : yaml_scalar(item.key()) + ":";
    if (!item->is_structured() || item->empty()) {
      out += fmt::format("{}{} {}\n", margin, label, yaml_scalar(*item));
    } else if (container.is_array()) {
      write_yaml(out, *item, margin + "- ", indent + "  ");
    } else {
      out += margin + label + "\n";
      write_yaml(out, *item, indent + "  ", indent + "  ");
    }
  }
}

}  // namespace

std::string format_spec(const Spec& spec, Format format) {
  validate(spec);
  const Json document = encode(spec);
  std::string text = "---\n";
  if (format == Format::json)
    text = dump_json(document) + "\n";
  else
    write_yaml(text, document, "", "");
  // Engines read JSON specs with a YAML parser too.
  text = with_portable_escapes(text);
  if (parse_spec(text) != spec)
    throw Error{"the spec holds text that a spec file cannot", Remedy{"use paths that are UTF-8"}};
  return text;
}

}  // namespace nvshim::cdi
