// Filling a JSON object. This header is slow to compile, so only source files include it.
#pragma once

#include <nlohmann/json.hpp>
#include <optional>

#include "common/json.hpp"

namespace nvshim {

// Leaves out an empty value, as engines do when they write these objects.
template <typename Value>
void put(Json& object, const char* key, const Value& value) {
  if (value != Value{}) append_member(object, key, value);
}

template <typename Value>
void put(Json& object, const char* key, const std::optional<Value>& value) {
  if (value) append_member(object, key, *value);
}

}  // namespace nvshim
