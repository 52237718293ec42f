#pragma once

#include <cstdint>

#include "models/architecture.h"

namespace keel::models {

/// Tensors of one divisor for each frequency: for any context, or LongRoPE's two.
inline constexpr std::string_view kRopeFactors = "rope_freqs.weight";
inline constexpr std::string_view kShortRopeFactors = "rope_factors_short.weight";
inline constexpr std::string_view kLongRopeFactors = "rope_factors_long.weight";

inline constexpr double kDefaultRopeBase = 10000;

/// What an architecture's RoPE is like where the file does not say.
struct RopeDefaults {
  RopePairing pairing = RopePairing::kHalves;
  double base = kDefaultRopeBase;
  bool yarn_truncates = true;  ///< Whether YaRN's ramp is rounded to whole pairs.
};

/// The rotation that GGUF's `rope.*` keys describe: plain, linear or YaRN.
Rope read_rope(Settings& keys, std::int64_t head_size, std::int64_t context_length,
               const RopeDefaults& defaults);
/// A rotation of so many pairs of halves, unscaled, from the base under this key.
Rope read_plain_rope(Settings& keys, std::string_view base_key, std::int64_t pairs);

/// Translates a config's RoPE settings. What GGUF has no keys for, such as llama3 scaling, becomes
/// one factor per frequency.
void import_rope(Settings& config, std::int64_t head_size, std::int64_t context_length, ImportedConfig& out);

}  // namespace keel::models
