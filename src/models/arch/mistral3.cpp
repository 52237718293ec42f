#include <cmath>

#include "models/arch/llama.h"

// Ministral 3 and Devstral 2: Llama with queries that grow with their position, beyond the original context.

namespace keel::models {
namespace {

constexpr std::string_view kMistral3ModelTypes[] = {"ministral3", "mistral3"};
constexpr HfDefault kMistral3Defaults[] = {{"head_dim", 128},
                                           {"num_key_value_heads", 8},
                                           {"rms_norm_eps", 1e-5},
                                           {"max_position_embeddings", 262144}};
constexpr HfLayout kMistral3Layout = {"model.", "layers.", {}, &kLlamaLayout, kMistral3Defaults};

void configure_mistral3(Settings& keys, ModelSpec& model) {
  const float weight = keys.nonzero("rope.scaling.yarn_log_multiplier", 0);
  keys.require(weight >= 0, "rope.scaling.yarn_log_multiplier", "must not be negative");
  configure_llama(keys, model);
  model.ropes[0].magnitude /= 1 + 0.1F * weight * model.ropes[0].yarn_log;
  model.attention_temperature = keys.nonzero("attention.temperature_scale", 0);
}

Value apply_temperature(ModelBuilder& b, Value queries) {
  const float temperature = b.spec().attention_temperature;
  if (temperature == 0) return queries;
  const Value factors = b.input_by_position(
      "attention_temperature", 1,
      [=, context = b.spec().ropes[0].short_context](std::int32_t position, std::int32_t /*slot*/) {
        const std::int64_t whole_contexts = position / context;
        return 1 + temperature * std::log1p(static_cast<float>(whole_contexts));
      });
  return b.named(b.graph().mul(queries, b.graph().reshape(factors, {b.shape(queries)[0], 1, 1})),
                 "q_tempered");
}

Value mistral3_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const AttentionSpec& attention = *layer->find<AttentionSpec>();
    Qkv heads = project_qkv(b, attention, rms_norm(b, x, "attn_norm"));
    heads.q = apply_temperature(b, heads.q);
    x = add_mixer(b, x, attend(b, attention, heads), "attn_output");
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_mistral3_config(Settings& config, ImportedConfig& out) {
  import_decoder_config(config, out);
  require_silu(config);
  import_window(config, every_layer, out);
  config.refuse(!config.has("rope_parameters.llama_4_scaling_beta"), "rope_parameters.llama_4_scaling_beta",
                "this architecture without its RoPE settings");
  out.set("attention.temperature_scale", config.nonzero("rope_parameters.llama_4_scaling_beta", 0));
  out.set_count("rope.scaling.original_context_length",
                config.count("rope_parameters.original_max_position_embeddings"));
}

}  // namespace

const Architecture kMistral3 = {"mistral3",          configure_mistral3, mistral3_forward,
                                kMistral3ModelTypes, &kMistral3Layout,   import_mistral3_config};

}  // namespace keel::models
