// What makes a spec valid, and which version of CDI it needs.
#pragma once

#include <array>
#include <string_view>

#include "cdi-lib/spec.hpp"

namespace nvshim::cdi {

// The oldest is first. They also compare in that order as text.
inline constexpr auto versions = std::to_array<std::string_view>(
    {"0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0"});

struct VersionNeed {
  std::string_view version;
  std::string_view feature;  // the feature that needs this version
};

// Returns the lowest version that has every feature the spec uses.
VersionNeed needed_version(const Spec& spec);

// Throws an Error that names the device and the field.
void validate(const Spec& spec);

}  // namespace nvshim::cdi
