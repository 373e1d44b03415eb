#include "cdi-lib/names.hpp"

#include "common/text.hpp"

namespace nvshim::cdi {
namespace {

bool is_alphanumeric(char c) { return is_letter(c) || is_digit(c); }

// A word is alphanumeric at both ends, and may also have `punctuation` between them.
bool is_word(std::string_view text, std::string_view punctuation) {
  return !text.empty() && is_alphanumeric(text.front()) && is_alphanumeric(text.back()) &&
         std::ranges::all_of(
             text, [&](char c) { return is_alphanumeric(c) || contains(punctuation, c); });
}

bool is_vendor_or_class(std::string_view text) {
  return is_word(text, "_-.") && is_letter(text.front());
}

bool is_dns_name(std::string_view text) {
  return text.size() <= 253 && std::ranges::all_of(split(text, '.'), [](std::string_view label) {
           return is_word(label, "-");
         });
}

}  // namespace

bool is_valid_kind(std::string_view kind) {
  const auto parts = cut(kind, "/");
  return parts && is_vendor_or_class(parts->first) && is_vendor_or_class(parts->second);
}

bool is_valid_device_name(std::string_view name) { return is_word(name, "_-.:"); }

bool is_valid_annotation_key(std::string_view key) {
  const auto parts = cut(key, "/");
  const std::string_view name = parts ? parts->second : key;
  return (!parts || is_dns_name(parts->first)) && name.size() <= 63 && is_word(name, "_-.");
}

std::optional<QualifiedName> parse_qualified_name(std::string_view text) {
  const auto parts = cut(text, "=");
  if (!parts || !is_valid_kind(parts->first) || !is_valid_device_name(parts->second))
    return std::nullopt;
  return QualifiedName{std::string{parts->first}, std::string{parts->second}};
}

}  // namespace nvshim::cdi
