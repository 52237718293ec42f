#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cstddef>
#include <cstring>

namespace keel {

/// Reads a number from memory of any alignment that holds it in the given byte order.
template <class T>
T load(const void* source, std::endian order = std::endian::native) {
  std::array<std::byte, sizeof(T)> bytes;
  std::memcpy(bytes.data(), source, sizeof(T));
  if (order != std::endian::native) std::reverse(bytes.begin(), bytes.end());
  return std::bit_cast<T>(bytes);
}

/// Writes a number to memory of any alignment in the given byte order.
template <class T>
void store(void* destination, T value, std::endian order = std::endian::native) {
  auto bytes = std::bit_cast<std::array<std::byte, sizeof(T)>>(value);
  if (order != std::endian::native) std::reverse(bytes.begin(), bytes.end());
  std::memcpy(destination, bytes.data(), sizeof(T));
}

}  // namespace keel
