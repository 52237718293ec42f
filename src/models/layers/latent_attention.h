#pragma once

#include <array>

#include "models/builder.h"

namespace keel::models {

/// Multi-head latent attention (MLA). Takes the normed input, and returns the heads.
///
/// The cache holds one vector for each token: the latent, and then the rotated part of the key. No key or
/// value is ever expanded. Each head turns its query into the latent space, and turns the result back.
Value latent_attention(ModelBuilder& b, const LatentAttentionSpec& spec, Value x);

/// Divides `attn_kv_b`, which expands the latent, into GGUF's `attn_k_b` and `attn_v_b`.
Result<std::array<formats::TensorInfo, 2>> split_kv_expansion(const formats::TensorInfo& tensor,
                                                              const LatentAttentionSpec& spec);
Shape kv_expansion_shape(const LatentAttentionSpec& spec);

}  // namespace keel::models
