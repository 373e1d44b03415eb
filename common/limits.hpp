// The limits on input that docs/configuration.md states.
#pragma once

#include <cstddef>

namespace nvshim {

inline constexpr std::size_t mebibyte = std::size_t{1} << 20;
inline constexpr std::size_t max_document_size = 16 * mebibyte;  // config.json, a CDI spec
inline constexpr std::size_t max_config_size = 1 * mebibyte;     // config.toml, a drop-in
inline constexpr std::size_t max_nesting = 128;
inline constexpr std::size_t max_values = 500'000;  // in a JSON or YAML document
inline constexpr std::size_t max_ids = 4096;        // in a container's list of devices or channels
inline constexpr std::size_t max_requirements_size = 131'072;  // all of NVIDIA_REQUIRE_* together

}  // namespace nvshim
