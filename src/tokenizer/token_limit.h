#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "tokenizer/token_table.h"

namespace keel::text {

/// The failure for a text that has more tokens than the context of this length holds.
Status too_many_tokens(std::size_t limit);

/// Proves that a text needs many tokens, far faster than encoding it would, and in no further memory.
class TokenBound {
 public:
  explicit TokenBound(const TokenTable& table);

  /// Whether every way to spell the text takes more than `count` tokens. If not, it may still take more.
  bool exceeds(std::string_view text, std::size_t count) const;

 private:
  std::vector<std::uint32_t> longest_;  ///< The length of the longest token, by its first two bytes.
};

}  // namespace keel::text
