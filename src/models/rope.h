#pragma once

#include <cstdint>

#include "models/architecture.h"

namespace keel::models {

/// The rotation that GGUF's `rope.*` keys describe: plain, linear or YaRN.
Rope read_rope(Settings& keys, const Hyperparameters& model, RopePairing pairing);

/// Translates a config's RoPE settings. What GGUF has no keys for, such as llama3 scaling, becomes
/// one factor per frequency.
void import_rope(Settings& config, std::int64_t head_size, std::int64_t context_length, ImportedConfig& out);

}  // namespace keel::models
