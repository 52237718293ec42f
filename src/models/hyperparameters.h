#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "keel/graph/graph.h"

namespace keel::models {

/// Rotary position embedding, with any scaling folded in.
struct Rope {
  std::vector<float> frequencies;  ///< One per pair, before the file's `rope_freqs`. Empty: no rotation.
  float magnitude = 1;
  RopePairing pairing = RopePairing::kAdjacent;
  /// With LongRoPE's two sets of factors, a context longer than this takes the second.
  std::int64_t short_context = 0;
};

/// The layers whose attention sees only the last tokens.
struct SlidingWindow {
  std::int64_t size = 0;           ///< Counts the token itself. 0: there is no window.
  std::vector<bool> pattern;       ///< Repeats over the layers.
  std::vector<float> frequencies;  ///< Of RoPE in those layers, if not the model's.

  bool covers(std::int64_t layer) const {
    return size > 0 && pattern[static_cast<std::size_t>(layer) % pattern.size()];
  }
};

struct Experts {
  std::int64_t count = 0;  ///< 0: the feed-forward network is dense.
  std::int64_t used = 0;   ///< By each token.
  std::int64_t ffn_size = 0;
  bool normalize_routing_weights = true;  ///< Over those that are used, and not over all.
};

struct Hyperparameters {
  std::string architecture;
  std::int64_t layers = 0;
  std::int64_t hidden_size = 0;
  std::int64_t ffn_size = 0;
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  std::int64_t vocab_size = 0;
  /// The context that the model was trained for.
  std::int64_t context_length = 0;
  /// Positions from `context_length` on cannot be computed at all, as with learned positions.
  bool context_is_hard_limit = false;

  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float attention_scale = 1;
  float logit_scale = 1;  ///< A factor.
  float logit_cap = 0;    ///< 0: none.
  Rope rope;
  SlidingWindow window;
  Experts experts;
};

/// The sizes and cache types that a graph is built for.
struct Capacity {
  std::int64_t tokens = 1;       ///< In one forward pass.
  std::int64_t outputs = 1;      ///< Rows of logits in one forward pass.
  std::int64_t cache_slots = 1;  ///< Tokens in the KV cache.
  DType key_type = DType::kF16;
  DType value_type = DType::kF16;
  std::int64_t length = 1;  ///< Of one sequence.
};

}  // namespace keel::models
