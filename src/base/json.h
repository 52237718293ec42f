#pragma once

#include <nlohmann/json_fwd.hpp>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/ordered_map.h"
#include "keel/base/status.h"

// Reading JSON that comes from outside. To write JSON, include base/json_value.h, which is much slower to
// compile because it holds the whole of nlohmann-json.

namespace keel {

/// nlohmann-json's value, with objects that keep the order of their keys.
using JsonValue = nlohmann::basic_json<OrderedMap>;

/// A read-only reference to a value in a parsed document, which it keeps alive. The library's own accessors
/// throw or are undefined when a key is missing or a type is wrong. These return null or nothing, so a lookup
/// such as `config["rope"]["factor"].real()` is safe on any input.
class Json {
 public:
  using Members = std::vector<std::pair<std::string_view, Json>>;

  static constexpr int kMaxDepth = 64;
  static constexpr std::size_t kMaxBytes = std::size_t{128} << 20;

  /// Refers to null.
  Json() = default;

  /// Parses the contents of a file. It accepts a UTF-8 byte order mark, and reads Python's NaN and Infinity
  /// as null. The message of a failure starts with `name`.
  static Result<Json> parse(std::string_view text, std::string_view name);
  /// Parses what a program has sent, which must be strict JSON with at most about `max_values` values. It
  /// fails with kInvalidArgument.
  static Result<Json> parse_message(std::string_view text, std::string_view name, std::size_t max_values);

  /// The library's value. Its address identifies a place in the document.
  const JsonValue& value() const;

  bool is_null() const;
  bool is_object() const;
  bool is_array() const;

  /// Returns null if there is no such member.
  Json operator[](std::string_view key) const;
  /// Unlike `operator[]`, this tells an absent member from a null one.
  bool contains(std::string_view key) const;
  /// The members of an object, in the order in which they were written.
  Members members() const;
  Members sorted_members() const;
  /// Returns null if there is no such element.
  Json element(std::size_t index) const;
  std::vector<Json> elements() const;

  /// This also accepts a whole number that is written like 4096.0.
  std::optional<std::int64_t> integer() const;
  std::optional<double> real() const;
  std::optional<bool> boolean() const;
  std::optional<std::string_view> string() const;

  /// The value as compact JSON.
  std::string text() const;
  /// The same text, shortened and escaped for an error message.
  std::string excerpt() const;

 private:
  explicit Json(std::shared_ptr<const JsonValue> value) : value_(std::move(value)) {}
  static Result<Json> parse_strictly(std::string_view text, std::string_view name, StatusCode code);
  Json part(const JsonValue& inner) const { return Json({value_, &inner}); }

  std::shared_ptr<const JsonValue> value_;
};

/// Returns `text` as a JSON string, in quotes. Bytes that are not UTF-8 become U+FFFD.
std::string json_string(std::string_view text);

}  // namespace keel
