#include "models/arch/granite.h"

// Llama with four scale factors, and perhaps with experts, of which one may be shared.

namespace keel::models {
namespace {

constexpr std::string_view kGraniteModelTypes[] = {"granite"};
constexpr std::string_view kGraniteMoeModelTypes[] = {"granitemoe", "granitemoeshared"};

constexpr HfModule kGraniteMoeModules[] = {
    {"block_sparse_moe.router.layer", "ffn_gate_inp", HfModule::Change::kWiden},
    {"block_sparse_moe.input_linear", "ffn_gate_exps", HfModule::Change::kHalves},
    {"block_sparse_moe.output_linear", "ffn_down_exps"},
    {"shared_mlp.input_linear", "ffn_gate_shexp", HfModule::Change::kHalves},
    {"shared_mlp.output_linear", "ffn_down_shexp"},
};
constexpr HfDefault kGraniteMoeDefaults[] = {{"num_local_experts", 8}, {"num_experts_per_tok", 2}};

void import_granitemoe_config(Settings& config, ImportedConfig& out) {
  import_granite_config(config, out);
  import_granite_experts(config, out);
}

}  // namespace

void configure_granite(Settings& keys, ModelSpec& model) {
  configure_llama(keys, model);
  model.embedding_scale = keys.nonzero("embedding_scale", 1);
  model.residual_scale = keys.nonzero("residual_scale", 1);
  model.logit_scale = 1 / keys.positive("logit_scale");
  model.for_each_experts([&](ExpertsSpec& experts) {
    experts.shared_size = keys.count_or("expert_shared_feed_forward_length", 0);
  });
  // Despite its name, this key is how a Granite file says that it has no RoPE.
  if (!keys.flag("rope.scaling.finetuned", true)) remove_rope(model);
}

void import_granite_config(Settings& config, ImportedConfig& out) {
  import_llama_config(config, out);
  out.set("embedding_scale", config.positive("embedding_multiplier", 1));
  out.set("residual_scale", config.positive("residual_multiplier", 1));
  out.set("attention.scale", config.positive("attention_multiplier", 1));
  out.set("logit_scale", config.positive("logits_scaling", 1));
}

void import_granite_experts(Settings& config, ImportedConfig& out) {
  import_experts(config, "num_local_experts", out);
  out.set_count("expert_shared_feed_forward_length", config.count_or("shared_intermediate_size", 0));
}

const HfLayout kGraniteMoeLayout = {"model.", "layers.", kGraniteMoeModules, &kLlamaLayout,
                                    kGraniteMoeDefaults};
const Architecture kGranite = {"granite",          configure_granite, decoder_forward,
                               kGraniteModelTypes, &kLlamaLayout,     import_granite_config};
const Architecture kGraniteMoe = {"granitemoe",          configure_granite,  decoder_forward,
                                  kGraniteMoeModelTypes, &kGraniteMoeLayout, import_granitemoe_config};

}  // namespace keel::models
