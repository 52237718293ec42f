#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/json.h"
#include "keel/base/status.h"
#include "tokenizer/vocabulary.h"

namespace keel::models {

/// What the stages of a tokenizer.json do around its vocabulary, in GGUF's terms.
struct HfPipeline {
  text::Algorithm algorithm = text::Algorithm::kSentencePiece;
  std::string_view pre_tokenizer = "default";
  bool composes = false;  ///< The normalizer is NFC.

  bool adds_space = false;
  std::string_view prepend_scheme;  ///< Of a Metaspace that adds a space; otherwise empty.

  bool lowercases = false;
  std::optional<bool> strips_accents;  ///< If it is unset, it follows `lowercases`.
  std::string character_map;
  text::SpaceRuns space_runs = text::SpaceRuns::kKept;

  /// Whether the post-processor has a template, and the ids that it puts around the text.
  bool has_template = false;
  std::optional<std::int64_t> bos;
  std::optional<std::int64_t> eos;
  std::vector<std::int32_t> pair_form;  ///< As in `vocabulary_keys::kPairForm`. Empty for any other form.
};

/// Recognises the stages by their structure and patterns. The views point into `tokenizer`, or are static.
Result<HfPipeline> read_hf_pipeline(const Json& tokenizer);

/// The refusal of a feature of tokenizer.json.
Status unsupported_hf_feature(std::string_view feature);

}  // namespace keel::models
