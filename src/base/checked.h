#pragma once

#include <concepts>
#include <optional>
#include <type_traits>

namespace keel {

/// The sum, or nothing if it overflows.
template <std::integral T>
constexpr std::optional<T> checked_add(T a, std::type_identity_t<T> b) {
  T sum{};
  if (__builtin_add_overflow(a, b, &sum)) return std::nullopt;
  return sum;
}

/// The product, or nothing if it overflows.
template <std::integral T>
constexpr std::optional<T> checked_mul(T a, std::type_identity_t<T> b) {
  T product{};
  if (__builtin_mul_overflow(a, b, &product)) return std::nullopt;
  return product;
}

/// Whether [offset, offset + length) lies inside [0, size). Cannot overflow.
template <std::unsigned_integral T>
constexpr bool range_fits(T offset, std::type_identity_t<T> length, std::type_identity_t<T> size) {
  return offset <= size && length <= size - offset;
}

/// For a non-negative value and a positive divisor.
template <std::integral T>
constexpr T ceil_div(T value, std::type_identity_t<T> divisor) {
  return value / divisor + (value % divisor != 0 ? 1 : 0);
}

/// For values known to be far from overflow.
template <std::integral T>
constexpr T round_up(T value, std::type_identity_t<T> multiple) {
  return ceil_div(value, multiple) * multiple;
}

}  // namespace keel
