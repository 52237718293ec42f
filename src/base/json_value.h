#pragma once

#include <nlohmann/json.hpp>

#include <string>

#include "base/json.h"

// Writing JSON: build a JsonValue with nlohmann-json's interface, and serialize it with `to_json_text`.

/// Replaces the library's way of freeing a value. That one avoids recursion by allocating a stack inside a
/// destructor, which terminates the process when memory has run out. Keel limits the depth of what it parses,
/// so it can recurse.
template <>
void keel::JsonValue::json_value::destroy(value_t t);

namespace keel {

/// Serializes a value, compactly unless `indent` is 0 or more. Bytes that are not UTF-8 become U+FFFD.
std::string to_json_text(const JsonValue& value, int indent = -1);

/// Returns a number that is written without needless digits: 2 and not 2.0, and for a float 0.1 and not
/// 0.10000000149011612.
JsonValue json_number(double number);
JsonValue json_number(float number);

}  // namespace keel
