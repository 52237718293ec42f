#include "base/errors.h"
#include "formats/assembled.h"
#include "models/arch/qwen.h"

// The hybrid layers with experts. The value heads are grouped by their key head.

namespace keel::models {
namespace {

constexpr std::string_view kQwen3NextModelTypes[] = {"qwen3_next"};
constexpr HfModule kQwen3NextModules[] = {{"linear_attn.in_proj_qkvz", "ssm_in"},
                                          {"linear_attn.in_proj_ba", "ssm_ba"}};
constexpr HfDefault kQwen3NextDefaults[] = {
    {"max_position_embeddings", 32768}, {"head_dim", 256},           {"num_key_value_heads", 2},
    {"partial_rotary_factor", 0.25},    {"intermediate_size", 5632}, {"num_experts", 512},
    {"num_experts_per_tok", 10}};

/// transformers keeps each key head's query, key, values and gates together in `ssm_in`. GGUF has all the
/// queries, keys and values in `attn_qkv`, and the gates in `attn_gate`.
Status rearrange_qwen3next(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  KEEL_TRY(rearrange_qwen_hybrid(model, tensors));
  const auto* spec = model.first<DeltaNetSpec>();
  if (spec == nullptr) return {};
  const std::int64_t values = spec->value_width() / spec->key_heads;
  const std::int64_t group = 2 * (spec->key_size + values);
  const auto add_part = [&](std::vector<formats::Run>& runs, std::int64_t first, std::int64_t size) {
    for (std::int64_t head = 0; head < spec->key_heads; ++head) runs.push_back({head * group + first, size});
  };
  std::vector<formats::Run> qkv_rows;
  add_part(qkv_rows, 0, spec->key_size);
  add_part(qkv_rows, spec->key_size, spec->key_size);
  add_part(qkv_rows, 2 * spec->key_size, values);
  std::vector<formats::Run> gate_rows;
  add_part(gate_rows, 2 * spec->key_size + values, values);

  constexpr std::string_view kMerged = "ssm_in.weight";
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    if (!tensors[i].name.ends_with(kMerged) || tensors[i].shape[0] != group * spec->key_heads) continue;
    const formats::TensorInfo merged = tensors[i];
    const std::string layer = merged.name.substr(0, merged.name.size() - kMerged.size());
    KEEL_ASSIGN(tensors[i], formats::pick_rows(merged, qkv_rows));
    tensors[i].name = layer + "attn_qkv.weight";
    KEEL_ASSIGN(tensors.emplace_back(), formats::pick_rows(merged, gate_rows));
    tensors.back().name = layer + "attn_gate.weight";
  }
  return {};
}

constexpr HfLayout kQwen3NextLayout = {"model.",           "layers.",          kQwen3NextModules,
                                       &kQwenHybridLayout, kQwen3NextDefaults, rearrange_qwen3next};

void configure_qwen3next(Settings& keys, ModelSpec& model) {
  configure_qwen_hybrid(keys, model, HeadOrder::kGrouped);
  configure_qwen_hybrid_experts(keys, model);
}

void import_qwen3next_config(Settings& config, ImportedConfig& out) {
  import_qwen_hybrid_config(config, out);
  import_qwen_hybrid_experts(config, out);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
  if (!config.flag("norm_topk_prob", true)) out.set("expert_weights_norm", false);
  config.refuse(config.count("decoder_sparse_step", 1) != 1, "decoder_sparse_step",
                "dense layers among those with experts");
  config.refuse(config.has("mlp_only_layers"), "mlp_only_layers", "dense layers among those with experts");
}

}  // namespace

const Architecture kQwen3Next = {"qwen3next",          configure_qwen3next, qwen_hybrid_forward,
                                 kQwen3NextModelTypes, &kQwen3NextLayout,   import_qwen3next_config};

}  // namespace keel::models
