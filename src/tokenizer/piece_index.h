#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "tokenizer/hash_index.h"
#include "tokenizer/token_table.h"

namespace keel::text {

/// Finds the tokens of a vocabulary that is spelled as SentencePiece does, and its tokens for single bytes.
/// It takes decoded text, where a space is a space rather than kSpaceSymbol.
class PieceIndex {
 public:
  /// The table must outlive the index.
  PieceIndex(const Vocabulary& vocabulary, const TokenTable& table);

  /// Returns kNoToken unless the text is a normal token.
  TokenId find(std::string_view piece) const {
    const auto id = pieces_.find(piece, table_.bytes_at());
    return id ? static_cast<TokenId>(*id) : kNoToken;
  }

  /// A character that is no token becomes its bytes' tokens or, failing that, the unknown token.
  Status fall_back(std::string_view character, std::vector<TokenId>& ids) const;

 private:
  const TokenTable& table_;
  TokenId unknown_;
  std::array<TokenId, 256> byte_tokens_{};
  HashIndex pieces_;
};

}  // namespace keel::text
