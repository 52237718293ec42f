#pragma once

#include <memory>
#include <string_view>
#include <vector>

#include "base/errors.h"
#include "tokenizer/token_limit.h"
#include "tokenizer/token_table.h"

namespace keel::text {

/// Encodes the plain text between markers. It never spells a control token. Immutable.
class FragmentEncoder {
 public:
  virtual ~FragmentEncoder() = default;

  /// Appends the tokens of a non-empty fragment, which `starts_text` if no marker is before it. It may fail
  /// with `too_many_tokens` once there are more than `limit` in all.
  virtual Status encode(std::string_view fragment, bool starts_text, std::size_t limit,
                        std::vector<TokenId>& ids) const = 0;
};

inline Status missing_byte_token(unsigned char byte, std::string_view text) {
  return error(
      StatusCode::kInvalidArgument,
      "the vocabulary has no token for byte 0x{:02X} of '{}'. Remove that text, or use another model.", byte,
      printable(text));
}

/// The table, made from the same vocabulary, must outlive the encoder.
Result<std::unique_ptr<FragmentEncoder>> make_bpe_encoder(const Vocabulary& vocabulary,
                                                          const TokenTable& table);
Result<std::unique_ptr<FragmentEncoder>> make_character_bpe_encoder(const Vocabulary& vocabulary,
                                                                    const TokenTable& table);
Result<std::unique_ptr<FragmentEncoder>> make_sentencepiece_encoder(const Vocabulary& vocabulary,
                                                                    const TokenTable& table);
Result<std::unique_ptr<FragmentEncoder>> make_unigram_encoder(const Vocabulary& vocabulary,
                                                              const TokenTable& table);
Result<std::unique_ptr<FragmentEncoder>> make_wordpiece_encoder(const Vocabulary& vocabulary,
                                                                const TokenTable& table);

/// Fails unless there is a score for each token, or none at all, and no score is NaN.
Status check_scores(const Vocabulary& vocabulary);

}  // namespace keel::text
