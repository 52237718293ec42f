#pragma once

#include <cstdint>
#include <string_view>

namespace keel {

inline constexpr std::uint64_t kEmptyHash = 0xCBF29CE484222325;

/// FNV-1a: the same on every machine, and no defence against anyone. `hash` is that of the bytes before.
constexpr std::uint64_t stable_hash(std::string_view bytes, std::uint64_t hash = kEmptyHash) {
  for (const char byte : bytes) hash = (hash ^ static_cast<unsigned char>(byte)) * 0x100000001B3;
  return hash;
}

}  // namespace keel
