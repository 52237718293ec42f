#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <variant>
#include <vector>

#include "keel/base/status.h"

namespace keel::formats {

/// The remedy for a file that is intact, but whose settings or tensors do not fit together.
inline constexpr std::string_view kUseAnotherConversion =
    "The model was converted wrongly, or is a variant that Keel does not run. Use another conversion of it.";

/// The type of a scalar, or of an array's elements. The values are GGUF's ids.
enum class ValueType : std::uint8_t {
  kU8 = 0,
  kI8 = 1,
  kU16 = 2,
  kI16 = 3,
  kU32 = 4,
  kI32 = 5,
  kF32 = 6,
  kBool = 7,
  kString = 8,
  kU64 = 10,
  kI64 = 11,
  kF64 = 12,
};

/// "u32", "string".
std::string_view to_string(ValueType type);
/// The bytes of one number; 0 for strings.
std::size_t size_of(ValueType type);

template <class T>
requires std::is_arithmetic_v<T>
constexpr ValueType value_type_of() {
  using enum ValueType;
  if (std::is_same_v<T, bool>) return kBool;
  if (std::is_floating_point_v<T>) return sizeof(T) == 4 ? kF32 : kF64;
  if (sizeof(T) == 1) return std::is_signed_v<T> ? kI8 : kU8;
  if (sizeof(T) == 2) return std::is_signed_v<T> ? kI16 : kU16;
  if (sizeof(T) == 4) return std::is_signed_v<T> ? kI32 : kU32;
  return std::is_signed_v<T> ? kI64 : kU64;
}

/// A scalar or a flat array. It takes the GGUF type of the C++ value that it is made from.
class MetadataValue {
 public:
  /// One element, widened.
  using Element = std::variant<std::int64_t, std::uint64_t, double, bool, std::string_view>;

  template <class T>
  requires std::is_arithmetic_v<T> MetadataValue(T number)
      : MetadataValue(value_type_of<T>(), false, std::as_bytes(std::span(&number, 1))) {}
  template <class T>
  requires std::is_arithmetic_v<T> MetadataValue(const std::vector<T>& numbers)
      : MetadataValue(value_type_of<T>(), true, std::as_bytes(std::span(numbers))) {}
  MetadataValue(std::string text);
  MetadataValue(std::string_view text) : MetadataValue(std::string(text)) {}
  MetadataValue(const char* text) : MetadataValue(std::string(text)) {}
  MetadataValue(std::vector<std::string> texts) : is_array_(true), strings_(std::move(texts)) {}
  /// Packed numbers in the host's byte order.
  MetadataValue(ValueType type, bool is_array, std::span<const std::byte> numbers);

  ValueType type() const { return type_; }
  bool is_array() const { return is_array_; }
  /// "u32", "string[49152]".
  std::string type_name() const;

  /// The number of elements; 1 for a scalar.
  std::size_t size() const;
  /// `index` must be below `size()`.
  Element element(std::size_t index) const;

  std::span<const std::byte> number_bytes() const { return numbers_; }
  std::span<const std::string> strings() const { return strings_; }

  bool operator==(const MetadataValue&) const = default;

 private:
  ValueType type_ = ValueType::kString;
  bool is_array_ = false;
  std::vector<std::byte> numbers_;
  std::vector<std::string> strings_;
};

/// GGUF's key/value pairs, in the order in which they were first set.
///
/// A getter fails with kNotFound if the key is absent and there is no fallback, and with kBadData if
/// the value has another type. Views stay valid until the next change.
class Metadata {
 public:
  struct Entry {
    std::string key;
    MetadataValue value;

    bool operator==(const Entry&) const = default;
  };

  std::span<const Entry> entries() const { return entries_; }
  /// Null if absent.
  const MetadataValue* find(std::string_view key) const;
  bool contains(std::string_view key) const { return find(key) != nullptr; }

  /// Any integer type.
  Result<std::int64_t> integer(std::string_view key, std::optional<std::int64_t> fallback = {}) const;
  /// Any integer or floating-point type.
  Result<double> real(std::string_view key, std::optional<double> fallback = {}) const;
  /// A bool, or the integer 0 or 1.
  Result<bool> boolean(std::string_view key, std::optional<bool> fallback = {}) const;
  Result<std::string_view> string(std::string_view key, std::optional<std::string_view> fallback = {}) const;

  /// An array of any integer type, whose values fit.
  Result<std::vector<std::int32_t>> integers(std::string_view key) const;
  Result<std::vector<bool>> booleans(std::string_view key) const;
  /// An array of any integer or floating-point type.
  Result<std::vector<float>> reals(std::string_view key) const;
  Result<std::span<const std::string>> strings(std::string_view key) const;

  /// Adds the key or replaces its value: `set("llama.block_count", std::uint32_t{30})`.
  void set(std::string_view key, MetadataValue value);
  void erase(std::string_view key);

 private:
  std::vector<Entry> entries_;
  std::map<std::string, std::size_t, std::less<>> positions_;
};

}  // namespace keel::formats
