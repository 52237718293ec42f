#pragma once

#include <cstddef>
#include <string>

#include "base/json.h"
#include "keel/base/status.h"

namespace keel::models {

/// Reads Kimi's tiktoken.model, and gives the tokenizer.json that has the same ids. `config` is
/// tokenizer_config.json, which names the special tokens. Reserved tokens from `vocab_size` on are left out.
Result<Json> read_tiktoken_model(const std::string& path, const Json& config, std::size_t vocab_size);

}  // namespace keel::models
