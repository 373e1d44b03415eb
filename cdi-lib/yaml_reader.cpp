#include "cdi-lib/yaml_reader.hpp"

#include <yaml.h>

#include <array>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "common/error.hpp"
#include "common/limits.hpp"
#include "common/text.hpp"

namespace nvshim::cdi {
namespace {

// This limits what anchors and aliases copy in all, counted roughly in bytes of memory.
constexpr std::size_t max_alias_expansion = 16 * mebibyte;
constexpr std::size_t node_weight = 32;
// For each token, libyaml walks all the open flow levels twice. A spec has only seven levels.
constexpr std::size_t deep_level = 16;
constexpr std::size_t max_deep_nodes = 1000;

constexpr std::string_view word_initials = "~nNyYtToOfF";
constexpr auto null_words = std::to_array<std::string_view>({"", "~", "null", "Null", "NULL"});
constexpr auto true_words = std::to_array<std::string_view>(
    {"y", "Y", "yes", "Yes", "YES", "true", "True", "TRUE", "on", "On", "ON"});
constexpr auto false_words = std::to_array<std::string_view>(
    {"n", "N", "no", "No", "NO", "false", "False", "FALSE", "off", "Off", "OFF"});

std::optional<Json> type_number(std::string_view text) {
  std::string digits{text};
  std::erase(digits, '_');
  const bool negative = digits.starts_with('-');
  if (negative || digits.starts_with('+')) digits.erase(0, 1);
  if (digits.empty() || (!is_digit(digits[0]) && digits[0] != '.')) return std::nullopt;

  const std::string prefix = lowercase(digits.substr(0, 2));
  const int named_base = prefix == "0x" ? 16 : prefix == "0o" ? 8 : prefix == "0b" ? 2 : 0;
  const auto magnitude = named_base != 0
                             ? parse_integer<std::uint64_t>(digits.substr(2), named_base)
                             : parse_integer<std::uint64_t>(digits, digits[0] == '0' ? 8 : 10);
  if (magnitude && !negative) return Json(*magnitude);
  if (magnitude && *magnitude <= INT64_MAX) return Json(-static_cast<std::int64_t>(*magnitude));

  double real = 0;
  const auto [end, failure] = std::from_chars(digits.data(), digits.data() + digits.size(), real);
  if (failure != std::errc{} || end != digits.data() + digits.size()) return std::nullopt;
  return verbatim_number(fmt::format("{}", negative ? -real : real));
}

std::string_view text_of(const yaml_char_t* text) {
  return text ? reinterpret_cast<const char*>(text) : "";
}

struct Node {
  Json value;
  std::size_t weight = node_weight;
  std::size_t height = 0;

  void count_child(const Node& child) {
    weight += child.weight;
    height = std::max(height, child.height + 1);
  }
};

class Reader {
 public:
  explicit Reader(std::string_view text) {
    if (!yaml_parser_initialize(&parser_)) throw std::bad_alloc{};
    yaml_parser_set_input_string(&parser_, reinterpret_cast<const unsigned char*>(text.data()),
                                 text.size());
  }
  Reader(const Reader&) = delete;
  Reader& operator=(const Reader&) = delete;
  ~Reader() {
    yaml_event_delete(&event_);
    yaml_parser_delete(&parser_);
  }

  Json read_document() try {
    advance();  // to the start of the stream
    if (advance() == YAML_STREAM_END_EVENT) return nullptr;
    advance();
    Json document = read_node(0).value;
    advance();  // to the end of the document, or to what is wrong after its last node
    return document;
  } catch (Error& error) {
    const yaml_mark_t& mark = parser_.problem ? parser_.problem_mark : event_.start_mark;
    error.add_context("line {}", mark.line + 1);
    throw;
  }

 private:
  yaml_event_type_t advance() {
    yaml_event_delete(&event_);
    if (!yaml_parser_parse(&parser_, &event_))
      throw Error{fmt::format("invalid YAML: {}", parser_.problem ? parser_.problem : "no memory"),
                  Remedy{parser_.buffer.pointer && *parser_.buffer.pointer == '\t'
                             ? "indent with spaces, not tabs"
                             : ""}};
    return event_.type;
  }

  // Each read_ function reads the node that starts at the current event, up to its last event.
  Node read_node(std::size_t depth) {
    if (++nodes_ > max_values)
      throw Error{fmt::format("there are more keys and values than the limit of {}", max_values)};
    if (depth > deep_level && ++deep_nodes_ > max_deep_nodes)
      throw Error{fmt::format("more values than the limit of {} are nested deeper than {} levels",
                              max_deep_nodes, deep_level)};
    if (event_.type == YAML_ALIAS_EVENT) return read_alias(depth);
    const bool is_scalar = event_.type == YAML_SCALAR_EVENT;
    const bool is_sequence = event_.type == YAML_SEQUENCE_START_EVENT;
    const std::string anchor{text_of(is_scalar     ? event_.data.scalar.anchor
                                     : is_sequence ? event_.data.sequence_start.anchor
                                                   : event_.data.mapping_start.anchor)};
    if (!is_scalar) check_nesting(depth + 1);
    Node node = is_scalar     ? read_scalar()
                : is_sequence ? read_sequence(depth)
                              : read_mapping(depth);
    if (!anchor.empty()) anchors_.insert_or_assign(anchor, copy(node));
    return node;
  }

  Node read_alias(std::size_t depth) {
    const std::string name{text_of(event_.data.alias.anchor)};
    const auto anchored = anchors_.find(name);
    if (anchored == anchors_.end())
      throw Error{fmt::format("the alias {} names no finished anchor", printable(name))};
    check_nesting(depth + anchored->second.height);
    return copy(anchored->second);
  }

  Node read_scalar() const {
    const auto& scalar = event_.data.scalar;
    const std::string_view text{reinterpret_cast<const char*>(scalar.value), scalar.length};
    const std::string_view tag = text_of(scalar.tag);
    const bool typed = tag.empty() ? scalar.style == YAML_PLAIN_SCALAR_STYLE
                                   : tag == YAML_INT_TAG || tag == YAML_BOOL_TAG ||
                                         tag == YAML_NULL_TAG || tag == YAML_FLOAT_TAG;
    return {typed ? type_plain_scalar(text) : Json(text), node_weight + text.size()};
  }

  Node read_sequence(std::size_t depth) {
    Node sequence{Json::array(), node_weight, 1};
    while (advance() != YAML_SEQUENCE_END_EVENT) {
      Node item = read_node(depth + 1);
      sequence.count_child(item);
      sequence.value.push_back(std::move(item.value));
    }
    return sequence;
  }

  Node read_mapping(std::size_t depth) {
    Node mapping{Json::object(), node_weight, 1};
    std::vector<Json> merged;
    while (advance() != YAML_MAPPING_END_EVENT) {
      const bool may_merge =
          event_.type == YAML_SCALAR_EVENT && event_.data.scalar.style == YAML_PLAIN_SCALAR_STYLE;
      const Node key = read_node(depth + 1);
      if (key.value.is_structured()) throw Error{"a key must be plain text"};
      std::string name = scalar_text(key.value);
      advance();
      Node member = read_node(depth + 1);
      mapping.count_child(key);
      mapping.count_child(member);
      if (!may_merge || name != "<<")
        append_member(mapping.value, std::move(name), std::move(member.value));
      else if (member.value.is_array())
        std::ranges::move(member.value.get_ref<Json::array_t&>(), std::back_inserter(merged));
      else
        merged.push_back(std::move(member.value));
    }
    settle_repeated_keys(mapping.value, RepeatedKeys::refuse);
    if (!merged.empty()) merge(mapping.value, merged);
    return mapping;
  }

  // A mapping's own keys win, then those of the earlier source.
  static void merge(Json& mapping, std::vector<Json>& sources) {
    std::set<std::string> keys;
    for (const auto& member : mapping.get_ref<Json::object_t&>()) keys.insert(member.first);
    for (Json& source : sources) {
      if (!source.is_object()) throw Error{"<< must name a mapping or a list of mappings"};
      for (auto& [key, value] : source.get_ref<Json::object_t&>())
        if (keys.insert(key).second) append_member(mapping, key, std::move(value));
    }
  }

  Node copy(const Node& node) {
    copied_ += node.weight;
    if (copied_ > max_alias_expansion)
      throw Error{fmt::format("aliases expand to more than the limit of {} MiB",
                              max_alias_expansion / mebibyte)};
    return node;
  }

  yaml_parser_t parser_{};
  yaml_event_t event_{};
  std::map<std::string, Node> anchors_;
  std::size_t copied_ = 0;
  std::size_t nodes_ = 0;
  std::size_t deep_nodes_ = 0;
};

}  // namespace

Json type_plain_scalar(std::string_view text) {
  if (text.empty() || (text.size() <= 5 && contains(word_initials, text[0]))) {
    if (contains(null_words, text)) return nullptr;
    if (contains(true_words, text)) return true;
    if (contains(false_words, text)) return false;
  }
  if (is_digit(text[0]) || contains(std::string_view{"+-."}, text[0]))
    if (auto number = type_number(text)) return std::move(*number);
  return text;
}

Json read_yaml(std::string_view text) {
  // libyaml compares each %TAG directive with all before it.
  std::size_t directives = 0;
  for (auto around = cut(text, "%TAG"); around; around = cut(around->second, "%TAG"))
    if (++directives > 100) throw Error{"there are more %TAG directives than the limit of 100"};
  return Reader{text}.read_document();
}

std::string scalar_text(const Json& scalar) {
  return scalar.is_string() ? scalar.get<std::string>() : dump_json(scalar);
}

}  // namespace nvshim::cdi
