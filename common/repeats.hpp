// Removing repeats from a list that a pod may have made long.
#pragma once

#include <functional>
#include <set>
#include <string>
#include <vector>

namespace nvshim {

// Keeps the first item of each name, in their order.
template <typename Item, typename NameOf = std::identity>
std::vector<Item> without_repeats(std::vector<Item> items, NameOf name_of = {}) {
  std::set<std::string> seen;
  std::erase_if(items,
                [&](const Item& item) { return !seen.insert(std::invoke(name_of, item)).second; });
  return items;
}

}  // namespace nvshim
