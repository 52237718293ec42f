#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "keel/graph/graph.h"

// A model's hyperparameters: those of the whole, and a spec for each layer.

namespace keel::models {

/// Rotary position embedding, with any scaling folded in.
struct Rope {
  std::vector<float> frequencies;  ///< One per pair, before the file's `rope_freqs`.
  float magnitude = 1;
  RopePairing pairing = RopePairing::kAdjacent;
  /// With LongRoPE's two sets of factors, a context longer than this takes the second.
  std::int64_t short_context = 0;
};

struct AttentionSpec {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  float scale = 1;
  /// The size of the sliding window, which counts the token itself. It is 0 if the layer sees all tokens.
  std::int64_t window = 0;
  std::optional<std::size_t> rope;  ///< A position in `ModelSpec::ropes`, if the layer rotates its heads.
  bool has_output_gate = false;     ///< Whether each head of the query projection is followed by its gate.
};

/// A gated delta net, with a causal convolution in front of it.
struct DeltaNetSpec {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t conv_taps = 0;
  HeadOrder head_order = HeadOrder::kGrouped;

  std::int64_t key_width() const { return key_heads * key_size; }
  std::int64_t value_width() const { return value_heads * value_size; }
};

struct DenseSpec {
  std::int64_t size = 0;
  bool has_fused_gate = false;  ///< Whether `ffn_up` holds the gate's rows, and then its own.
};

struct ExpertsSpec {
  std::int64_t count = 0;
  std::int64_t used = 0;  ///< By each token.
  std::int64_t size = 0;
  bool normalize_routing_weights = true;  ///< Over those that are used, and not over all.
  std::int64_t shared_size = 0;           ///< Of the expert that every token uses, if there is one.
};

struct LayerSpec {
  std::variant<AttentionSpec, DeltaNetSpec> mixer;
  std::variant<DenseSpec, ExpertsSpec> ffn;

  /// The mixer or the feed-forward block if it is of this kind, and otherwise null.
  template <class Part>
  const Part* find() const {
    if constexpr (std::is_constructible_v<decltype(mixer), Part>) {
      return std::get_if<Part>(&mixer);
    } else {
      return std::get_if<Part>(&ffn);
    }
  }
};

struct ModelSpec {
  std::string architecture;
  std::int64_t hidden_size = 0;
  std::int64_t vocab_size = 0;
  /// The context that the model was trained for.
  std::int64_t context_length = 0;
  /// Positions from `context_length` on cannot be computed at all, as with learned positions.
  bool context_is_hard_limit = false;
  /// Whether every projection in a layer must have a bias. Otherwise a projection has one if the file does.
  bool requires_biases = false;

  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;    ///< A factor.
  float logit_cap = 0;      ///< 0: none.
  std::vector<Rope> ropes;  ///< Only the first takes the file's factors.
  std::vector<LayerSpec> layers;
  /// Further layers in the file, which predict later tokens (MTP). Only a drafter runs the first of them.
  std::int64_t prediction_layers = 0;
  bool is_prediction_head = false;  ///< Whether this describes such a layer, as a model of its own.

  /// The first mixer or feed-forward block of this kind, or null.
  template <class Part>
  const Part* first() const {
    for (const LayerSpec& layer : layers) {
      if (const Part* part = layer.find<Part>()) return part;
    }
    return nullptr;
  }

  /// Calls `change(attention, number of its layer)` for each layer that has attention.
  template <class Change>
  void for_each_attention(Change change) {
    for (std::size_t number = 0; number < layers.size(); ++number) {
      if (auto* attention = std::get_if<AttentionSpec>(&layers[number].mixer)) change(*attention, number);
    }
  }
};

}  // namespace keel::models
