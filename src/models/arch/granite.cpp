#include "models/arch/llama.h"

// Llama with four scale factors.

namespace keel::models {
namespace {

constexpr std::string_view kGraniteModelTypes[] = {"granite"};

void configure_granite(Settings& keys, ModelSpec& model) {
  configure_llama(keys, model);
  model.embedding_scale = keys.nonzero("embedding_scale", 1);
  model.residual_scale = keys.nonzero("residual_scale", 1);
  model.logit_scale = 1 / keys.positive("logit_scale");
  // Despite its name, this key is how a Granite file says that it has no RoPE.
  if (keys.flag("rope.scaling.finetuned", true)) return;
  model.ropes.clear();
  model.for_each_attention([](AttentionSpec& attention, std::size_t /*layer*/) { attention.rope.reset(); });
}

void import_granite_config(Settings& config, ImportedConfig& out) {
  import_llama_config(config, out);
  out.set("embedding_scale", config.positive("embedding_multiplier", 1));
  out.set("residual_scale", config.positive("residual_multiplier", 1));
  out.set("attention.scale", config.positive("attention_multiplier", 1));
  out.set("logit_scale", config.positive("logits_scaling", 1));
}

}  // namespace

const Architecture kGranite = {"granite",          configure_granite, decoder_forward,
                               kGraniteModelTypes, &kLlamaLayout,     import_granite_config};

}  // namespace keel::models
