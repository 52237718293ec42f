#include "models/layers/decoder.h"

// Mixtral with sigmoid routing, and with one norm over all the queries of a token and one over all its keys.

namespace keel::models {
namespace {

constexpr std::string_view kMiniMaxModelTypes[] = {"minimax_m2"};
constexpr HfModule kMiniMaxModules[] = {
    {"block_sparse_moe.gate", "ffn_gate_inp", HfModule::Change::kWiden},
    {"block_sparse_moe.e_score_correction", "exp_probs_b"},
    {"block_sparse_moe.experts.#.w1", "ffn_gate_exps"},
    {"block_sparse_moe.experts.#.w3", "ffn_up_exps"},
    {"block_sparse_moe.experts.#.w2", "ffn_down_exps"},
};
constexpr HfDefault kMiniMaxDefaults[] = {
    {"max_position_embeddings", 196608}, {"rope_theta", 5e6},  {"head_dim", 128},
    {"num_key_value_heads", 8},          {"num_experts", 256}, {"num_experts_per_tok", 8}};
constexpr HfLayout kMiniMaxLayout = {"model.", "layers.", kMiniMaxModules, &kDecoderLayout, kMiniMaxDefaults};

void configure_minimax(Settings& keys, ModelSpec& model) {
  configure_decoder(keys, model, {RopePairing::kHalves});
  configure_routing(keys, model, {.scoring = Scoring::kSigmoid});
}

Value norm_across_heads(ModelBuilder& b, Value heads, std::string_view name) {
  const Shape shape = b.shape(heads);
  return b.graph().reshape(rms_norm(b, b.graph().reshape(heads, {shape[0], shape[1] * shape[2]}), name),
                           shape);
}

Value minimax_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    Qkv heads = project_qkv(b, attention, rms_norm(b, x, "attn_norm"));
    heads.q = norm_across_heads(b, heads.q, "attn_q_norm");
    heads.k = norm_across_heads(b, heads.k, "attn_k_norm");
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_minimax_config(Settings& config, ImportedConfig& out) {
  out.rotates_partly = true;
  const std::int64_t head_size = import_sizes(config, out);
  const bool states_share =
      config.has("partial_rotary_factor") || config.has("rope_parameters.partial_rotary_factor");
  import_rope(config, states_share ? head_size : config.count("rotary_dim", head_size),
              context_length_of(config), out);
  require_silu(config);
  import_experts(config, "num_experts", out);
  import_sigmoid_scoring(config, "model_type", true, out);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  out.set_count("expert_feed_forward_length", config.count("intermediate_size"));
}

}  // namespace

const Architecture kMiniMaxM2 = {"minimax-m2",       configure_minimax, minimax_forward,
                                 kMiniMaxModelTypes, &kMiniMaxLayout,   import_minimax_config};

}  // namespace keel::models
