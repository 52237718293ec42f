#pragma once

#include <fmt/core.h>

#include <deque>

#include "base/strings.h"
#include "support/status_checks.h"
#include "tokenizer/spelling.h"
#include "tokenizer/tokenizer.h"

namespace keel::text {

/// A vocabulary that owns its strings. Tokens 0 to 255 are the bytes.
class Draft : public Vocabulary {
 public:
  static Draft bpe(std::string_view pre = "gpt-2") {
    Draft draft;
    draft.pre_tokenizer = pre;
    for (int byte = 0; byte < 256; ++byte)
      draft.add(byte_level_spelling(std::string(1, static_cast<char>(byte))));
    return draft;
  }
  static Draft sentencepiece() {
    Draft draft;
    draft.algorithm = Algorithm::kSentencePiece;
    for (int byte = 0; byte < 256; ++byte) draft.add(fmt::format("<0x{:02X}>", byte), TokenType::kByte);
    for (const char* letter : {"▁", "a", "b", "c"}) draft.add(letter);
    return draft;
  }

  TokenId add(std::string spelling, TokenType type = TokenType::kNormal, float score = 0) {
    tokens.push_back(strings_->emplace_back(std::move(spelling)));
    types.push_back(type);
    scores.push_back(score);
    return static_cast<TokenId>(tokens.size() - 1);
  }
  void merge(std::string_view left, std::string_view right) {
    merges.push_back(strings_->emplace_back(byte_level_spelling(left) + " " + byte_level_spelling(right)));
    add(byte_level_spelling(left) + byte_level_spelling(right));
  }
  Tokenizer build() const { return test::must(Tokenizer::create(*this)); }

 private:
  std::shared_ptr<std::deque<std::string>> strings_ = std::make_shared<std::deque<std::string>>();
};

/// The tokens' texts with bars between them; markers are in brackets.
template <class Text = std::string_view>
std::string cut(const Draft& draft, const Text& text, const EncodeOptions& options = {}) {
  const Tokenizer tokenizer = draft.build();
  std::vector<std::string> pieces;
  for (const TokenId id : test::must(tokenizer.encode(text, options))) {
    const bool marker = draft.types[id] != TokenType::kNormal && draft.types[id] != TokenType::kByte;
    pieces.push_back(fmt::format(fmt::runtime(marker ? "[{}]" : "{}"), tokenizer.piece(id, true)));
  }
  return join(pieces, "|");
}

inline std::string repeated(std::string_view unit, std::size_t bytes) {
  std::string text;
  while (text.size() < bytes) text += unit;
  return text;
}

// Quadratic work on a text of this size would outlast a test's time limit.
inline constexpr std::size_t kMegabyte = 1 << 20;

}  // namespace keel::text
