#pragma once

#include <optional>
#include <string>

namespace nvshim::engines {

// `patch` can read the result. A missing side is a file that is made or removed.
std::string unified_diff(const std::string& path, const std::optional<std::string>& before,
                         const std::optional<std::string>& after);

}  // namespace nvshim::engines
