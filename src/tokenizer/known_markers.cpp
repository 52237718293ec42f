#include "tokenizer/known_markers.h"

#include <algorithm>
#include <initializer_list>

namespace keel::text {

MarkerRole role_by_spelling(std::string_view spelling) {
  if (!spelling.starts_with('<') && !spelling.starts_with('[')) return MarkerRole::kNone;
  const auto among = [&](std::initializer_list<std::string_view> spellings) {
    return std::find(spellings.begin(), spellings.end(), spelling) != spellings.end();
  };
  const bool ends_turn =
      among({"<|eot_id|>", "<|eom_id|>", "<|im_end|>", "<|end|>", "<end_of_turn>", "<|endoftext|>",
             "<|end_of_text|>", "</s>", "<eos>", "<EOT>", "<end_of_utterance>", "<|return|>", "<|call|>",
             "<｜end▁of▁sentence｜>", "<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "[e~["});
  const bool ends_infill = among({"<|fim_pad|>", "<fim-pad>", "<fim_pad>", "<PAD>", "<|fim_repo|>",
                                  "<|repo_name|>", "<fim-repo>", "<REPO>", "<reponame>", "<|file_sep|>"});
  if (ends_turn || ends_infill) return MarkerRole::kEndsGeneration;
  const bool frames_infill =
      among({"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<fim-prefix>", "<fim-suffix>",
             "<fim-middle>", "<fim_prefix>", "<fim_suffix>", "<fim_middle>"});
  return frames_infill ? MarkerRole::kControl : MarkerRole::kNone;
}

}  // namespace keel::text
