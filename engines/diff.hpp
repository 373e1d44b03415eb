#pragma once

#include <optional>
#include <string>

namespace nvshim::engines {

// In the unified format that `patch` reads. A missing side is a file that is made or removed.
std::string unified_diff(const std::string& path, const std::optional<std::string>& before,
                         const std::optional<std::string>& after);

}  // namespace nvshim::engines
