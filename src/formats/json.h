#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "keel/base/status.h"

namespace keel::formats {

struct JsonTree;

/// A shared, read-only handle to a value inside a parsed JSON document. No accessor throws for a
/// value of the wrong kind.
class Json {
 public:
  static constexpr int kMaxDepth = 64;
  static constexpr std::size_t kMaxBytes = std::size_t{128} << 20;

  /// null
  Json() = default;

  /// Takes a UTF-8 byte order mark, and reads Python's NaN and Infinity as null. A failure starts with
  /// `name`, and says so if the text is empty, a web page, a Git LFS pointer or UTF-16.
  static Result<Json> parse(std::string_view text, std::string_view name);
  static Result<Json> read(const std::string& path);
  /// For what a program sends: only strict JSON, of at most about `max_values`. Fails with kInvalidArgument.
  static Result<Json> parse_message(std::string_view text, std::string_view name, std::size_t max_values);

  bool is_null() const;
  bool is_object() const;
  bool is_array() const;

  /// The member; null if there is none.
  Json operator[](std::string_view key) const;
  /// An object's members, sorted by key.
  std::vector<std::pair<std::string_view, Json>> members() const;
  std::vector<std::pair<std::string_view, Json>> members_as_written() const;
  std::vector<Json> elements() const;
  /// Null if there is none.
  Json element(std::size_t index) const;
  /// Unlike `operator[]`, tells an absent member from a null one.
  bool contains(std::string_view key) const;

  /// Also a whole number that is written like 4096.0.
  std::optional<std::int64_t> integer() const;
  std::optional<double> real() const;
  std::optional<bool> boolean() const;
  std::optional<std::string_view> string() const;

  /// The value as compact JSON, with members in the order in which they were written.
  std::string text() const;
  /// The same, made fit for a message.
  std::string excerpt() const;
  /// The same for all handles to one place in one document.
  const void* identity() const { return value_.get(); }

 private:
  explicit Json(std::shared_ptr<const JsonTree> value) : value_(std::move(value)) {}
  Json part(const JsonTree& value) const { return Json({value_, &value}); }
  /// Null if the value is of another kind.
  template <class T>
  const T* as() const;

  std::shared_ptr<const JsonTree> value_;
};

/// In quotes, and with U+FFFD for what is not UTF-8.
std::string json_string(std::string_view text);

}  // namespace keel::formats
