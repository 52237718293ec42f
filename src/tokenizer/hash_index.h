#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <string_view>
#include <vector>

namespace keel::text {

/// Finds entries of someone else's array by key, in 4 bytes a slot: a large vocabulary loads several
/// times faster, and is several times smaller, than in a node-based map.
/// `key_at` gives the key of the entry at a position. Keys are string views or 64-bit integers.
class HashIndex {
 public:
  static constexpr std::size_t kMaxEntries = (std::size_t{1} << 24) - 1;

  /// Takes up to `capacity` entries, at positions below kMaxEntries.
  explicit HashIndex(std::size_t capacity = 0) : slots_(std::bit_ceil(capacity + capacity / 2 + 1), kEmpty) {}

  /// Does nothing if an entry with the same key is already there.
  template <class KeyAt>
  void insert(std::uint32_t position, const KeyAt& key_at) {
    const auto key = key_at(position);
    const std::uint64_t hash = hash_of(key);
    std::uint32_t& slot = slots_[probe(key, hash, key_at)];
    if (slot == kEmpty) slot = tag_of(hash) | position;
  }

  template <class Key, class KeyAt>
  std::optional<std::uint32_t> find(Key key, const KeyAt& key_at) const {
    const std::uint32_t slot = slots_[probe(key, hash_of(key), key_at)];
    if (slot == kEmpty) return std::nullopt;
    return slot & kPositionMask;
  }

 private:
  // A slot is 8 bits of the hash, which spare most comparisons, above a 24-bit position.
  static constexpr std::uint32_t kPositionMask = kMaxEntries;
  static constexpr std::uint32_t kEmpty = ~std::uint32_t{0};

  static std::uint64_t hash_of(std::uint64_t key) {
    constexpr std::uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
    key *= kGoldenRatio;
    key = (key ^ (key >> 32)) * kGoldenRatio;
    return key ^ (key >> 32);
  }
  static std::uint64_t hash_of(std::string_view key) { return std::hash<std::string_view>()(key); }
  static std::uint32_t tag_of(std::uint64_t hash) {
    return static_cast<std::uint32_t>(hash >> 32) & ~kPositionMask;
  }

  /// The slot that holds the key, or else the empty one where it belongs.
  template <class Key, class KeyAt>
  std::size_t probe(Key key, std::uint64_t hash, const KeyAt& key_at) const {
    const std::size_t mask = slots_.size() - 1;
    for (std::size_t at = hash & mask;; at = (at + 1) & mask) {
      const std::uint32_t slot = slots_[at];
      if (slot == kEmpty) return at;
      if ((slot & ~kPositionMask) == tag_of(hash) && key_at(slot & kPositionMask) == key) return at;
    }
  }

  std::vector<std::uint32_t> slots_;
};

}  // namespace keel::text
