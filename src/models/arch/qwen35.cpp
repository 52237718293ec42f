#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"
#include "models/arch/qwen.h"

// Qwen3.5, 3.6 and 3.8: the hybrid layers, dense or with experts. In GGUF, the value heads tile the key
// heads.

namespace keel::models {
namespace {

constexpr std::string_view kQwen35ModelTypes[] = {"qwen3_5", "qwen3_5_text"};
constexpr std::string_view kQwen35MoeModelTypes[] = {"qwen3_5_moe", "qwen3_5_moe_text"};
constexpr HfModule kQwen35Modules[] = {{"linear_attn.in_proj_qkv", "attn_qkv"},
                                       {"linear_attn.in_proj_z", "attn_gate"},
                                       {"linear_attn.in_proj_b", "ssm_beta"},
                                       {"linear_attn.in_proj_a", "ssm_alpha"}};
constexpr HfDefault kQwen35Defaults[] = {{"max_position_embeddings", 32768},
                                         {"head_dim", 256},
                                         {"num_key_value_heads", 4},
                                         {"partial_rotary_factor", 0.25}};
constexpr HfDefault kQwen35MoeDefaults[] = {
    {"max_position_embeddings", 32768}, {"head_dim", 256},    {"num_key_value_heads", 2},
    {"partial_rotary_factor", 0.25},    {"num_experts", 256}, {"num_experts_per_tok", 8}};

/// Reorders the value heads of one tensor from transformers' groups to GGUF's tiles. A tensor of another
/// shape is left for the forward pass to refuse.
Result<formats::TensorInfo> tile_heads(const formats::TensorInfo& tensor, const DeltaNetSpec& spec) {
  const std::vector<std::string_view> parts = split(tensor.name, '.');
  const std::string_view stem = parts.size() > 2 ? parts[2] : "";
  const bool follows_keys = stem == "attn_qkv" || stem == "ssm_conv1d";
  const bool is_per_head = stem == "ssm_beta" || stem == "ssm_alpha" || stem == "ssm_dt" || stem == "ssm_a";
  if (!follows_keys && !is_per_head && stem != "attn_gate" && stem != "ssm_out") return tensor;

  const std::int64_t first = follows_keys ? 2 * spec.key_width() : 0;
  const std::int64_t size = is_per_head ? 1 : spec.value_size;
  const bool by_columns = stem == "ssm_out" || tensor.shape.rank() == 1;
  if ((by_columns ? tensor.shape.row_size() : tensor.shape[0]) != first + spec.value_heads * size)
    return tensor;
  std::vector<formats::Run> runs = {{0, first}};
  const std::int64_t tiles = spec.value_heads / spec.key_heads;
  for (std::int64_t head = 0; head < spec.value_heads; ++head)
    runs.push_back({first + (head % spec.key_heads * tiles + head / spec.key_heads) * size, size});
  return by_columns ? formats::pick_columns(tensor, std::move(runs))
                    : formats::pick_rows(tensor, std::move(runs));
}

constexpr HfLayout kQwen35MoeLayout = {"model.",           "layers.",          kQwen35Modules,
                                       &kQwenHybridLayout, kQwen35MoeDefaults, rearrange_qwen35};

void configure_qwen35(Settings& keys, ModelSpec& model) {
  configure_qwen_hybrid(keys, model, HeadOrder::kTiled);
}

void configure_qwen35moe(Settings& keys, ModelSpec& model) {
  configure_qwen35(keys, model);
  configure_qwen_hybrid_experts(keys, model);
}

/// For text, the sections of M-RoPE all turn alike. They are written because llama.cpp requires them.
void import_rope_sections(Settings& config, ImportedConfig& out) {
  constexpr std::string_view kKey = "rope_parameters.mrope_section";
  std::vector<std::int32_t> sections = {11, 11, 10, 0};
  if (config.has(kKey)) {
    std::ranges::transform(config.positives(kKey, 3), sections.begin(), [](float pairs) {
      return static_cast<std::int32_t>(std::min<float>(pairs, Settings::kMaxCount));
    });
  }
  out.set("rope.dimension_sections", sections);
}

}  // namespace

Status rearrange_qwen35(const ModelSpec& model, std::vector<formats::TensorInfo>& tensors) {
  KEEL_TRY(rearrange_qwen_hybrid(model, tensors));
  const auto* spec = model.first<DeltaNetSpec>();
  if (spec == nullptr || spec->value_heads == spec->key_heads) return {};
  for (formats::TensorInfo& tensor : tensors) {
    KEEL_ASSIGN(tensor, tile_heads(tensor, *spec));
  }
  return {};
}

const HfLayout kQwen35Layout = {"model.",           "layers.",       kQwen35Modules,
                                &kQwenHybridLayout, kQwen35Defaults, rearrange_qwen35};

void import_qwen35_config(Settings& config, ImportedConfig& out) {
  import_qwen_hybrid_config(config, out);
  import_rope_sections(config, out);
  out.set_count("feed_forward_length", config.count("intermediate_size"));
}

void import_qwen35moe_config(Settings& config, ImportedConfig& out) {
  import_qwen_hybrid_config(config, out);
  import_rope_sections(config, out);
  import_qwen_hybrid_experts(config, out);
}

const Architecture kQwen35 = {"qwen35",          configure_qwen35, qwen_hybrid_forward,
                              kQwen35ModelTypes, &kQwen35Layout,   import_qwen35_config};
const Architecture kQwen35Moe = {"qwen35moe",          configure_qwen35moe, qwen_hybrid_forward,
                                 kQwen35MoeModelTypes, &kQwen35MoeLayout,   import_qwen35moe_config};

}  // namespace keel::models
