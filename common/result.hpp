// A failure kept as a value, for a later step that decides whether it matters.
#pragma once

#include <optional>

#include "common/error.hpp"

namespace nvshim {

template <typename Value>
struct Result {
  Value value{};
  std::optional<Error> fault;

  const Value& or_throw() const {
    if (fault) throw Error{*fault};
    return value;
  }
};

template <typename Work>
auto result_of(Work work) -> Result<decltype(work())> {
  try {
    return {work()};
  } catch (const Error& error) {
    return {.fault = error};
  }
}

}  // namespace nvshim
