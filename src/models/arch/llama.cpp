#include "models/arch/llama.h"

namespace keel::models {
namespace {

constexpr std::string_view kLlamaModelTypes[] = {"llama"};

constexpr HfModule kLlamaModules[] = {
    {"self_attn.q_proj", "attn_q", HfModule::Change::kInterleaveHeads},
    {"self_attn.k_proj", "attn_k", HfModule::Change::kInterleaveHeads},
};

}  // namespace

void configure_llama(Settings& keys, ModelSpec& model) {
  // Devstral 2's files carry this key, which has no effect on this architecture in llama.cpp.
  keys.nonzero("rope.scaling.yarn_log_multiplier", 0);
  configure_decoder(keys, model, {RopePairing::kAdjacent});
  if (keys.nonzero("expert_count", 0) != 0) configure_experts(keys, model);
}

void import_llama_sizes(Settings& config, ImportedConfig& out) {
  out.takes_rope_factors = true;
  import_decoder_config(config, out);
  require_silu(config);
}

void import_llama_config(Settings& config, ImportedConfig& out) {
  import_llama_sizes(config, out);
  out.has_attention_biases = config.flag("attention_bias", false);
  out.has_ffn_biases = config.flag("mlp_bias", false);
}

const HfLayout kLlamaLayout = {"model.", "layers.", kLlamaModules, &kDecoderLayout};
const Architecture kLlama = {"llama",          configure_llama, decoder_forward,
                             kLlamaModelTypes, &kLlamaLayout,   import_llama_config};

}  // namespace keel::models
