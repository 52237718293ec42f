#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "keel/engine/pooling.h"
#include "keel/graph/graph.h"
#include "models/rotation.h"

// A model's hyperparameters: those of the whole, and a spec for each layer.

namespace keel::models {

/// Rotary position embedding, with any scaling folded in.
struct Rope {
  std::vector<float> frequencies;  ///< One per pair, before the file's `rope_freqs`.
  float magnitude = 1;
  RopePairing pairing = RopePairing::kAdjacent;
  /// With LongRoPE's two sets of factors, a context longer than this takes the second.
  std::int64_t short_context = 0;
  /// The logarithm of the factor by which YaRN stretches the context. It is 0 without YaRN.
  float yarn_log = 0;
};

/// Chooses the blocks of earlier tokens that a token attends to.
struct IndexerSpec {
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  std::int32_t block = 0;   ///< The tokens whose keys are averaged.
  std::int32_t blocks = 0;  ///< The budget of each token.
};

struct AttentionSpec {
  std::int64_t heads = 0;
  std::int64_t kv_heads = 0;
  std::int64_t head_size = 0;
  float scale = 1;
  /// The size of the sliding window, which counts the token itself. It is 0 if the layer sees all tokens.
  /// Without causal attention, it reaches equally far in each direction.
  std::int64_t window = 0;
  std::optional<std::size_t> rope;  ///< A position in `ModelSpec::ropes`, if the layer rotates its heads.
  bool has_output_gate = false;     ///< Whether each head of the query projection is followed by its gate.
  /// An earlier layer whose keys and values this one reads. It then has none of its own.
  std::optional<std::size_t> kv_layer;
  std::optional<IndexerSpec> indexer;
};

/// Multi-head latent attention (MLA), which rotates with the model's first RoPE.
struct LatentAttentionSpec {
  std::int64_t heads = 0;
  std::int64_t query_rank = 0;  ///< It is 0 if the queries come from one matrix.
  std::int64_t kv_rank = 0;
  std::int64_t plain_size = 0;  ///< The part of a query or a key that is not rotated.
  std::int64_t rotated_size = 0;
  std::int64_t value_size = 0;
  float scale = 1;
};

/// A gated delta net, with a causal convolution in front of it.
struct DeltaNetSpec {
  std::int64_t key_heads = 0;
  std::int64_t value_heads = 0;
  std::int64_t key_size = 0;
  std::int64_t value_size = 0;
  std::int64_t conv_taps = 0;
  HeadOrder head_order = HeadOrder::kGrouped;
  bool has_sigmoid_gate = false;  ///< Otherwise the gate of the output is a SiLU.

  std::int64_t key_width() const { return key_heads * key_size; }
  std::int64_t value_width() const { return value_heads * value_size; }
};

struct Mamba2Spec {
  std::int64_t heads = 0;
  std::int64_t head_size = 0;
  std::int64_t groups = 0;
  std::int64_t state_size = 0;
  std::int64_t conv_taps = 0;
};

/// A gated causal convolution.
struct ShortConvSpec {
  std::int64_t taps = 0;
};

struct DenseSpec {
  std::int64_t size = 0;
  bool has_fused_gate = false;  ///< Whether `ffn_up` holds the gate's rows, and then its own.
};

/// How a router's outputs become the scores of the experts.
enum class Scoring : std::uint8_t { kSoftmax, kSigmoid };

struct ExpertsSpec {
  std::int64_t count = 0;
  std::int64_t used = 0;  ///< By each token.
  std::int64_t size = 0;
  bool normalize_routing_weights = true;  ///< Over those that are used, and not over all.
  Scoring scoring = Scoring::kSoftmax;
  float sum_epsilon = 1e-20F;  ///< Added to the sum that normalizes sigmoid scores.
  float routing_scale = 1;
  /// The experts form this many groups, and a token chooses within the best `used_groups` of them.
  std::int64_t groups = 1;
  std::int64_t used_groups = 1;
  std::int64_t latent_size = 0;  ///< If not 0, the routed experts take and give vectors of this size.
  std::int64_t shared_size = 0;  ///< Of the expert that every token uses, if there is one.
  bool has_shared_gate = false;  ///< Whether a sigmoid weighs that expert.
};

/// A layer may lack either of its two parts.
struct LayerSpec {
  std::variant<AttentionSpec, LatentAttentionSpec, DeltaNetSpec, Mamba2Spec, ShortConvSpec, std::monostate>
      mixer;
  std::variant<DenseSpec, ExpertsSpec, std::monostate> ffn;

  bool is_recurrent() const {
    return std::holds_alternative<DeltaNetSpec>(mixer) || std::holds_alternative<Mamba2Spec>(mixer) ||
           std::holds_alternative<ShortConvSpec>(mixer);
  }
  bool has_window() const {
    const auto* attention = std::get_if<AttentionSpec>(&mixer);
    return attention != nullptr && attention->window > 0;
  }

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

/// Several residual streams (hyper-connections), which each branch reads through a gate of low rank.
struct StreamsSpec {
  std::int64_t count = 1;
  std::int64_t rank = 0;
};

/// A table of embeddings for hashed n-grams, which one layer adds to the streams.
struct NgramSpec {
  /// The rows of the table that belong to one hash.
  struct Head {
    std::int64_t first_row = 0;
    std::int64_t rows = 0;
  };

  std::size_t layer = 0;
  std::vector<std::uint64_t> multipliers;  ///< For the token, and for each before it in the longest n-gram.
  std::vector<Head> heads;                 ///< The same number for each length from 2 up.
  std::int64_t row_size = 0;
  std::int64_t conv_taps = 0;
  std::int64_t end_token = 0;  ///< No n-gram reaches back past it.
};

/// The activations of encoders and of their heads.
enum class Nonlinearity : std::uint8_t { kIdentity, kTanh, kSilu, kGeluTanh, kGeluErf };

/// How a model that embeds or reranks makes its result of a text's hidden states.
struct EmbeddingSpec {
  std::optional<Pooling> pooling;
  bool reranks = false;  ///< Whether a classifier turns the vector of a pair of texts into a score.
  Nonlinearity classifier_activation = Nonlinearity::kTanh;
  Pooling classifier_pooling = Pooling::kCls;
  std::vector<Nonlinearity> dense_activations;  ///< Of the Dense modules. Those beyond the list have none.
  bool normalizes = true;
  std::int64_t max_length = 0;  ///< That the model is meant for, if it is not its context length.
  std::map<std::string, std::string> prompts;  ///< What may be put in front of a text, by name.
  std::string default_prompt;                  ///< One of those names, or empty.
};

struct ModelSpec {
  std::string architecture;
  std::int64_t hidden_size = 0;
  std::int64_t vocab_size = 0;
  /// The context that the model was trained for.
  std::int64_t context_length = 0;
  /// Positions from `context_length` on cannot be computed at all, as with learned positions.
  bool context_is_hard_limit = false;
  std::string short_context_cause;  ///< Whole sentences, if it is the file that sets that limit.
  /// Whether every projection in a layer must have a bias. Otherwise a projection has one if the file does.
  bool requires_biases = false;

  float norm_epsilon = 0;
  float embedding_scale = 1;
  float residual_scale = 1;
  float logit_scale = 1;    ///< A factor.
  float logit_cap = 0;      ///< 0: none.
  std::vector<Rope> ropes;  ///< Only the first takes the file's factors.
  std::vector<LayerSpec> layers;
  /// Queries at position p are multiplied by 1 + this * log(1 + floor(p / the first RoPE's short context)).
  float attention_temperature = 0;
  std::int64_t layer_embedding_size = 0;  ///< If not 0, each token has such an embedding for every layer.
  StreamsSpec streams;
  std::optional<NgramSpec> ngrams;
  std::optional<Rotation> rotation;
  std::optional<EmbeddingSpec> embedding;  ///< If it is set, the model generates no text.
  bool is_causal = true;                   ///< Otherwise a token also sees those after it.
  Nonlinearity encoder_activation = Nonlinearity::kGeluErf;
  /// Further layers in the file, which predict later tokens (MTP). Only a drafter runs the first of them.
  std::int64_t prediction_layers = 0;
  bool runs_prediction_head = false;  ///< Whether the architecture can run that layer.
  bool is_prediction_head = false;    ///< Whether this describes such a layer, as a model of its own.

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
  /// Calls `change(experts)` for each layer that has experts.
  template <class Change>
  void for_each_experts(Change change) {
    for (LayerSpec& layer : layers) {
      if (auto* experts = std::get_if<ExpertsSpec>(&layer.ffn)) change(*experts);
    }
  }
};

}  // namespace keel::models
