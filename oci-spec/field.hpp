// Private to oci-spec: typed reading of one place in the document.
#pragma once

#include <nlohmann/json.hpp>
#include <utility>

#include "common/error.hpp"
#include "oci-spec/spec.hpp"

namespace nvshim::oci {

class Spec::Field {
 public:
  Field(const Json* value, const Spec& spec)
      : value_{value && !value->is_null() ? value : nullptr}, spec_{spec} {}

  Field operator[](std::string_view key) const {
    const Json* member = nullptr;
    if (present_as(Json::value_t::object, "an object"))
      for (const auto& [name, value] : value_->get_ref<const Json::object_t&>()) {
        if (name.size() != key.size()) continue;
        if (name == key) {
          member = &value;
        } else if (equals_ignoring_case(name, key)) {
          // runc ignores letter case, so we would miss a request, or add a key that overrides it.
          throw Error{fmt::format("{}: the key {} is in the wrong letter case",
                                  printable(spec_.origin_), name),
                      Remedy{fmt::format("write it as {}", key)}};
        }
      }
    return {member, spec_};
  }

  template <typename Read>
  auto list(Read read) const {
    std::vector<decltype(read(*this))> items;
    if (!present_as(Json::value_t::array, "a list")) return items;
    items.reserve(value_->size());
    for (const Json& item : value_->get_ref<const Json::array_t&>())
      items.push_back(read(Field{&item, spec_}));
    return items;
  }

  std::string string() const {
    return present_as(Json::value_t::string, "a string") ? value_->get<std::string>() : "";
  }
  Strings strings() const {
    return list([](const Field& item) { return item.string(); });
  }
  StringMap string_map() const {
    StringMap map;
    if (present_as(Json::value_t::object, "an object"))
      for (const auto& [key, value] : value_->get_ref<const Json::object_t&>())
        map[key] = Field{&value, spec_}.string();
    return map;
  }
  bool boolean() const {
    return present_as(Json::value_t::boolean, "true or false") && value_->get<bool>();
  }
  template <typename Integer>
  std::optional<Integer> integer() const {
    if (!value_) return std::nullopt;
    const bool fits =
        value_->is_number_unsigned()
            ? std::in_range<Integer>(value_->get<std::uint64_t>())
            : value_->is_number_integer() && std::in_range<Integer>(value_->get<std::int64_t>());
    if (!fits) refuse("a whole number within range");
    return value_->get<Integer>();
  }
  Mount mount() const;
  const Json* raw() const { return value_; }

 private:
  bool present_as(Json::value_t type, std::string_view expected) const {
    if (value_ && value_->type() != type) refuse(expected);
    return value_ != nullptr;
  }
  [[noreturn]] void refuse(std::string_view expected) const;

  const Json* value_;
  const Spec& spec_;
};

}  // namespace nvshim::oci
