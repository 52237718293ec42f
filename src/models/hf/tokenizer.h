#pragma once

#include <cstddef>
#include <string>

#include "formats/metadata.h"
#include "keel/base/status.h"

namespace keel::models {

/// Sets GGUF's `tokenizer.*` keys from a Hugging Face folder: tokenizer.json or else tiktoken.model and,
/// where they exist, tokenizer_config.json, special_tokens_map.json, generation_config.json, config.json and
/// chat_template.jinja. The token list is padded to `vocab_size`, the rows of the embedding.
/// A feature that would change the ids and is not implemented is refused by name.
Status import_hf_tokenizer(const std::string& folder, std::size_t vocab_size, formats::Metadata& metadata);

}  // namespace keel::models
