#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel::text {

/// SentencePiece's compiled normalizer, which usually stands for NFKC. It is a double-array trie of texts,
/// and the text that replaces each. Immutable.
class CharacterMap {
 public:
  /// Takes a `precompiled_charsmap`. No bytes give a map that changes nothing.
  static Result<CharacterMap> parse(std::span<const std::byte> bytes);

  /// Applies the map as the `tokenizers` library does, by grapheme. Invalid bytes count as U+FFFD.
  std::string apply(std::string_view text) const;

 private:
  /// The replacement for the shortest entry that the text starts with.
  std::optional<std::string_view> find(std::string_view text) const;
  void append_grapheme(std::string_view grapheme, std::string& out) const;

  std::vector<std::uint32_t> units_;
  std::string replacements_;  ///< Each ends with a zero byte.
};

}  // namespace keel::text
