#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "base/json.h"
#include "keel/base/status.h"
#include "tokenizer/vocabulary.h"

namespace keel::models {

/// GGUF's arrays for the vocabulary of a tokenizer.json.
struct HfTokens {
  std::vector<std::string> spellings;
  std::vector<std::int32_t> types;
  std::vector<std::string> merges;   ///< BPE only.
  std::vector<float> scores;         ///< SentencePiece and Unigram only.
  std::vector<std::int32_t> rstrip;  ///< The added tokens that absorb the white space after them.
  std::vector<std::int32_t> lstrip;  ///< The added tokens that absorb the white space before them.
};

/// Exactly `count` tokens, with fillers for the ids that have none. `config` is tokenizer_config.json.
Result<HfTokens> read_hf_tokens(const Json& tokenizer, const Json& config, text::Algorithm algorithm,
                                std::size_t count);

}  // namespace keel::models
