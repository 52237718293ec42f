#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"
#include "tokenizer/vocabulary.h"

namespace keel::text {

/// The bytes and the type of every token, packed together.
class TokenTable {
 public:
  static constexpr std::size_t kMaxMarkerBytes = 1024;

  /// Checks the vocabulary's tokens, types and ids.
  static Result<TokenTable> create(const Vocabulary& vocabulary);

  TokenId size() const { return static_cast<TokenId>(types_.size()); }
  bool contains(TokenId id) const { return id >= 0 && id < size(); }

  /// Decoded bytes; a marker's are its spelling. The id must be in range, here and below.
  std::string_view bytes(TokenId id) const {
    return {bytes_.data() + offsets_[id], offsets_[id + 1] - offsets_[id]};
  }
  /// `bytes` as the key of a HashIndex.
  auto bytes_at() const {
    return [this](std::uint32_t id) { return bytes(static_cast<TokenId>(id)); };
  }
  TokenType type(TokenId id) const { return types_[id]; }
  /// Control and unknown tokens, which plain text never spells.
  bool is_special(TokenId id) const {
    return type(id) == TokenType::kControl || type(id) == TokenType::kUnknown;
  }
  bool is_marker(TokenId id) const { return is_special(id) || type(id) == TokenType::kUserDefined; }

  /// In ascending order.
  std::span<const TokenId> end_tokens() const { return end_tokens_; }

 private:
  Status add(std::string_view spelling, TokenType type, const Vocabulary& vocabulary);
  void settle_end_tokens(const Vocabulary& vocabulary);

  std::string bytes_;
  std::vector<std::uint32_t> offsets_ = {0};
  std::vector<TokenType> types_;
  std::vector<TokenId> end_tokens_;
};

}  // namespace keel::text
