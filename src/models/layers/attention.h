#pragma once

#include <string_view>

#include "models/builder.h"

namespace keel::models {

/// The computed weights of RoPE. The first two are the frequencies of `ModelSpec::ropes[0]`, divided by the
/// file's factors if it has any, or by LongRoPE's long ones. The third starts the name of each further
/// RoPE's.
inline constexpr std::string_view kRopeFrequencies = "rope.frequencies";
inline constexpr std::string_view kLongRopeFrequencies = "rope.long_frequencies";
inline constexpr std::string_view kOtherRopeFrequencies = "rope.frequencies.";

/// Each is [tokens, heads, head size].
struct Qkv {
  Value q;
  Value k;
  Value v;
  Value gate;  ///< Of the output, if the layer has one.
};

/// From three matrices, or from a fused one.
Qkv project_qkv(ModelBuilder& b, const AttentionSpec& spec, Value x);
/// An RMS norm on each head of q and of k.
Qkv norm_heads(ModelBuilder& b, Qkv heads);
/// Rotates q and k, stores k and v in the cache, attends, and applies the gate. Returns the heads.
Value attend(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads, Value sinks = {});

/// Claims the file's RoPE factors. It must be called outside the layers.
void claim_rope_factors(ModelBuilder& b);

}  // namespace keel::models
