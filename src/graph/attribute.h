#pragma once

#include <algorithm>
#include <cstdint>
#include <span>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "keel/graph/graph.h"

namespace keel {

using AxisList = std::vector<std::int32_t>;
/// The value of any attribute. An enumerator is an integer.
using AttributeValue = std::variant<float, std::int64_t, AxisList>;

/// Names one field of Attributes, so that code can handle it without knowing which it is.
struct AttributeDef {
  std::string_view name;
  std::span<const std::string_view> choices;  ///< For an enum, the name of each enumerator, by its number.
  AttributeValue (*get)(const Attributes& from);
  /// Returns false if the field cannot hold the value.
  bool (*set)(Attributes& in, const AttributeValue& value);
};

namespace attribute_fields {

/// Entries beyond the rank are -1.
using Axes = std::array<std::int32_t, kMaxRank>;

template <class Field>
AttributeValue get(const Field& field) {
  if constexpr (std::is_same_v<Field, float>) {
    return field;
  } else if constexpr (std::is_same_v<Field, Axes>) {
    return AxisList(field.begin(), std::find(field.begin(), field.end(), -1));
  } else {
    return static_cast<std::int64_t>(field);
  }
}

template <class Field>
bool set(Field& field, const AttributeValue& value) {
  if constexpr (std::is_same_v<Field, float>) {
    const auto* number = std::get_if<float>(&value);
    if (number != nullptr) field = *number;
    return number != nullptr;
  } else if constexpr (std::is_same_v<Field, Axes>) {
    const auto* axes = std::get_if<AxisList>(&value);
    if (axes == nullptr || axes->size() > field.size()) return false;
    field.fill(-1);
    std::copy(axes->begin(), axes->end(), field.begin());
    return true;
  } else {
    const auto* integer = std::get_if<std::int64_t>(&value);
    if (integer != nullptr) field = static_cast<Field>(*integer);
    return integer != nullptr && static_cast<std::int64_t>(field) == *integer;
  }
}

}  // namespace attribute_fields

/// Defines the attribute that is stored in `Member`, such as `&Attributes::scale`.
template <auto Member>
constexpr AttributeDef attribute(std::string_view name, std::span<const std::string_view> choices = {}) {
  return {
      name, choices, [](const Attributes& from) { return attribute_fields::get(from.*Member); },
      [](Attributes& in, const AttributeValue& value) { return attribute_fields::set(in.*Member, value); }};
}

}  // namespace keel
