// Versions such as 550.54.05.
#pragma once

#include <compare>

#include "common/text.hpp"

namespace nvshim {

// A version is whole numbers between dots. Missing parts count as 0, so 12 equals 12.0.
class Version {
 public:
  static std::optional<Version> parse(std::string_view text) {
    Version version;
    for (const std::string_view piece : split(text, '.')) {
      const auto part = parse_integer<unsigned long>(piece);
      if (!part) return std::nullopt;
      version.parts_.push_back(*part);
    }
    while (version.parts_.size() > 1 && version.parts_.back() == 0) version.parts_.pop_back();
    return version;
  }

  unsigned long first_part() const { return parts_.front(); }
  auto operator<=>(const Version&) const = default;  // NOLINT(modernize-use-nullptr)

 private:
  Version() = default;

  std::vector<unsigned long> parts_;
};

}  // namespace nvshim
