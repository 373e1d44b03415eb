#include "config/capabilities.hpp"

#include <array>

namespace nvshim::capability {

// The name at index N is that of bit N.
constexpr auto bit_names = std::to_array<std::string_view>(
    {"compat32", "compute", "display", "graphics", "ngx", "utility", "video"});

std::optional<Capabilities> parse(std::string_view name) {
  if (equals_ignoring_case(name, "all")) return all;
  const auto* known = std::ranges::find(bit_names, name);
  if (known == bit_names.end()) return std::nullopt;
  return 1U << (known - bit_names.begin());
}

Capabilities parse_list(std::string_view list) {
  Capabilities known = 0;
  for (const std::string& name : split_list(list)) known |= parse(name).value_or(0);
  return known;
}

Strings names(Capabilities capabilities) {
  Strings chosen;
  for (std::size_t bit = 0; bit < bit_names.size(); ++bit)
    if (capabilities & (1U << bit)) chosen.emplace_back(bit_names[bit]);
  return chosen;
}

}  // namespace nvshim::capability
