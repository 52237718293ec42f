#include "models/llama.h"

#include "models/rope.h"
#include "models/transformer.h"

namespace keel::models {
namespace {

constexpr std::string_view kLlamaModelTypes[] = {"llama", "mistral"};

constexpr HfModule kLlamaModules[] = {
    {"embed_tokens", "token_embd"},
    {"norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q", HfModule::Change::kInterleaveHeads},
    {"self_attn.k_proj", "attn_k", HfModule::Change::kInterleaveHeads},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"post_attention_layernorm", "ffn_norm"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
};

}  // namespace

void configure_llama(Settings& keys, Hyperparameters& model) {
  model.norm_epsilon = keys.positive("attention.layer_norm_rms_epsilon");
  model.attention_scale = keys.nonzero("attention.scale", model.attention_scale);
  model.rope = read_rope(keys, model, RopePairing::kAdjacent);
}

Value llama_forward(Transformer& net) {
  Value x = net.embed_tokens();
  while (net.next_layer()) {
    x = net.add_attention(x, net.rotate(net.project_qkv(net.rms_norm(x, "attn_norm"))));
    x = net.add_gated_ffn(x, net.rms_norm(x, "ffn_norm"), Activation::kSilu);
  }
  return net.logits(net.rms_norm(x, "output_norm"));
}

void import_llama_config(Settings& config, ImportedConfig& out) {
  const std::int64_t width = config.count("hidden_size");
  const std::int64_t heads = config.count("num_attention_heads");
  const std::int64_t head_size = config.count("head_dim", width / heads);
  const std::int64_t context_length = config.count("max_position_embeddings", 2048);
  out.set_count("block_count", config.count("num_hidden_layers"));
  out.set_count("context_length", context_length);
  out.set_count("embedding_length", width);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  out.set_count("attention.head_count", heads);
  out.set_count("attention.head_count_kv", config.count("num_key_value_heads", heads));
  out.set_count("attention.key_length", head_size);
  out.set_count("attention.value_length", head_size);
  out.set("attention.layer_norm_rms_epsilon", config.positive("rms_norm_eps", 1e-6));
  out.tied = config.flag("tie_word_embeddings", false);
  import_rope(config, head_size, context_length, out);

  const std::string_view activation = config.text("hidden_act", "silu");
  config.refuse(activation != "silu" && activation != "swish", "hidden_act",
                "that activation for this architecture");
  const bool windowed =
      config.text("model_type", "") == "mistral" && !config.flag("sliding_window.is_null", false);
  if (windowed) out.set_count("attention.sliding_window", config.count("sliding_window", 4096));
}

const HfLayout kLlamaLayout = {"model.", "layers.", kLlamaModules};
const Architecture kLlama = {"llama",          configure_llama, llama_forward,
                             kLlamaModelTypes, &kLlamaLayout,   import_llama_config};

}  // namespace keel::models
