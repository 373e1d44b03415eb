// CDI's names: a kind is "vendor/class", and a qualified name is "kind=device".
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace nvshim::cdi {

struct QualifiedName {
  std::string kind;
  std::string device;

  std::string str() const { return kind + "=" + device; }
  bool operator==(const QualifiedName&) const = default;
};

bool is_valid_kind(std::string_view kind);
bool is_valid_device_name(std::string_view name);
// Kubernetes allows an optional DNS prefix and a slash, then a name of up to 63 characters.
bool is_valid_annotation_key(std::string_view key);
std::optional<QualifiedName> parse_qualified_name(std::string_view text);

}  // namespace nvshim::cdi
