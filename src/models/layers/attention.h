#pragma once

#include <optional>
#include <string_view>

#include "models/builder.h"

namespace keel::models {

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

// The steps of `attend`, for the layers that arrange them otherwise.

/// A layer's cache, with the tokens of this pass in it.
struct KvCache {
  CacheKind kind = CacheKind::kFull;
  Value keys;
  Value values;
};

/// With one of `ModelSpec::ropes`, or not at all. The positions are the tokens' unless others are given.
Value rotate(ModelBuilder& b, std::optional<std::size_t> rope, Value heads, std::string_view name,
             Value positions = {});
/// Stores rows [tokens, heads, size] in a cache of this layer, and returns the cache. For packed texts, it
/// returns the rows in their slots.
Value store_rows(ModelBuilder& b, CacheKind kind, Value rows, DType dtype, const std::string& name);
/// Rotates the keys, and stores them and the values.
KvCache store_kv(ModelBuilder& b, const AttentionSpec& spec, const Qkv& heads);
Value attend_to(ModelBuilder& b, const KvCache& cache, Value queries, float scale, Value sinks = {});
/// Multiplies by the sigmoid of `heads.gate`, if there is one.
Value apply_output_gate(ModelBuilder& b, Value mixed, const Qkv& heads);

/// Claims the file's RoPE factors. It must be called outside the layers.
void claim_rope_factors(ModelBuilder& b);

}  // namespace keel::models
