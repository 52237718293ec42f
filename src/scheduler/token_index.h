#pragma once

#include <string_view>
#include <vector>

#include "keel/engine/model.h"

namespace keel::engine {

/// A model's tokens, arranged so that a grammar can be tried on all of them quickly.
struct TokenIndex {
  /// In a list that is sorted by bytes, so that tokens with a common start are tried together.
  struct Entry {
    std::string_view bytes;
    Token token;
    std::uint32_t shared = 0;  ///< Bytes in common with the entry before.
    std::uint32_t skip = 0;    ///< The next entry that has fewer in common with the one before it.
  };
  static constexpr std::uint8_t kNotPlain = 255;

  explicit TokenIndex(const Model& model);

  /// The longest token that the text starts with, or null. It is never a control token.
  const Entry* longest_prefix_of(std::string_view text) const;

  /// Most tokens are *plain*: whole characters that a JSON string holds as they are. Inside a string, only
  /// their length matters.
  std::vector<Entry> plain;
  std::vector<std::uint8_t> plain_lengths;  ///< In characters, for each token of the vocabulary.
  std::vector<Entry> others;
  std::vector<Entry> controls;  ///< By their spellings, and without the end tokens.
  std::size_t longest = 0;
};

}  // namespace keel::engine
