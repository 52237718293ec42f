#include <algorithm>

#include "models/arch/granite.h"
#include "models/layers/mamba2.h"

// Granite 4 H: Granite with Mamba2 in the layers that have no KV heads.

namespace keel::models {
namespace {

constexpr std::string_view kGraniteHybridModelTypes[] = {"granitemoehybrid"};

constexpr HfModule kGraniteHybridModules[] = {
    {"mamba.in_proj", "ssm_in"},
    {"mamba.conv1d", "ssm_conv1d", HfModule::Change::kConvolution},
    {"mamba.dt", "ssm_dt"},
    {"mamba.A_log", "ssm_a", HfModule::Change::kNone, ""},
    {"mamba.D", "ssm_d", HfModule::Change::kNone, ""},
    {"mamba.norm", "ssm_norm"},
    {"mamba.out_proj", "ssm_out"},
};
constexpr HfDefault kGraniteHybridDefaults[] = {
    {"num_local_experts", 8}, {"num_experts_per_tok", 2}, {"shared_intermediate_size", 1024}};

/// Without experts, the shared one is the dense block.
Status rearrange_granite_hybrid(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  constexpr std::string_view kShared = "_shexp";
  const bool is_dense = model.first<ExpertsSpec>() == nullptr;
  for (formats::TensorInfo& tensor : tensors) {
    if (const std::size_t at = tensor.name.find(kShared); is_dense && at != std::string::npos)
      tensor.name.erase(at, kShared.size());
  }
  return rearrange_mamba2(model, tensors);
}

constexpr HfLayout kGraniteHybridLayout = {"model.",
                                           "layers.",
                                           kGraniteHybridModules,
                                           &kGraniteMoeLayout,
                                           kGraniteHybridDefaults,
                                           rearrange_granite_hybrid};

void configure_granite_hybrid(Settings& keys, ModelSpec& model) {
  configure_granite(keys, model);
  const Mamba2Spec mamba = read_mamba2(keys);
  for (LayerSpec& layer : model.layers) {
    if (layer.find<AttentionSpec>()->kv_heads == 0) layer.mixer = mamba;
  }
}

Value granite_hybrid_forward(ModelBuilder& b) {
  auto [x, table] = embed_tokens(b);
  while (const LayerSpec* layer = b.next_layer(x)) {
    const Value normed = rms_norm(b, x, "attn_norm");
    if (const auto* attention = layer->find<AttentionSpec>()) {
      x = add_mixer(b, x, attend(b, *attention, project_qkv(b, *attention, normed)), "attn_output");
    } else {
      x = add_mixer(b, x, mamba2(b, *layer->find<Mamba2Spec>(), normed), "ssm_out");
    }
    x = add_ffn(b, x, gated_ffn(b, *layer, rms_norm(b, x, "ffn_norm"), Activation::kSilu));
  }
  return logits(b, rms_norm(b, x, "output_norm"), table);
}

void import_granite_hybrid_config(Settings& config, ImportedConfig& out) {
  const std::span<const std::string> types = config.texts(config.either("layer_types", "layers_block_type"));
  const auto is_attention = [](const std::string& type) {
    return type == "attention" || type == "full_attention";
  };
  const bool has_mamba = types.empty() || !std::ranges::all_of(types, is_attention);
  const bool has_experts = config.count_or("num_local_experts", 0) > 0;
  // GGUF has the models without Mamba under the older architectures.
  if (!has_mamba) out.set_architecture(has_experts ? kGraniteMoe.name : kGranite.name);
  import_granite_config(config, out);
  out.set("rope.scaling.finetuned", config.text("position_embedding_type", "nope") == "rope");
  if (has_experts) {
    import_granite_experts(config, out);
  } else {
    out.set_count("feed_forward_length", config.count("shared_intermediate_size"));
  }
  if (!has_mamba) return;

  const std::int64_t heads = config.count("mamba_n_heads", 128);
  const std::int64_t width = config.count("mamba_expand", 2) * config.count("hidden_size");
  config.require(width % heads == 0, "mamba_n_heads", "must divide mamba_expand times hidden_size");
  import_mamba2(config,
                {heads, width / heads, config.count("mamba_n_groups", 1), config.count("mamba_d_state", 256),
                 config.count("mamba_d_conv", 4)},
                "mamba_conv_bias", "mamba_proj_bias", out);
  out.set_counts("attention.head_count_kv", count_layers(config), [&](std::int64_t layer) {
    return layer < std::ssize(types) && is_attention(types[layer]) ? count_kv_heads(config) : 0;
  });
}

}  // namespace

const Architecture kGraniteHybrid = {"granitehybrid",
                                     configure_granite_hybrid,
                                     granite_hybrid_forward,
                                     kGraniteHybridModelTypes,
                                     &kGraniteHybridLayout,
                                     import_granite_hybrid_config,
                                     true};

}  // namespace keel::models
