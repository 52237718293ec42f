#include "convert/quant_mix.h"

#include <algorithm>

#include "base/strings.h"
#include "models/variants.h"

namespace keel::models {
namespace {

/// The first and last eighth of the layers, and every third between, suffer most from rounding.
bool is_sensitive(std::int64_t layer, std::int64_t layers) {
  return layer < layers / 8 || layer >= 7 * layers / 8 || (layer - layers / 8) % 3 == 2;
}

DType type_in_mix(const ModelSpec& model, std::string_view name, DType usual) {
  const std::vector<std::string_view> parts = split(name, '.');
  if (parts.size() < 3) return usual;
  const std::string_view stem = parts[2];
  const std::int64_t layers = std::ssize(model.layers);
  if (const auto* experts = model.first<ExpertsSpec>(); experts != nullptr && experts->count == 8) {
    if (stem == "attn_k" || stem == "attn_v") return DType::kQ8_0;
    if (stem == "attn_output" && usual == DType::kQ4_K) return DType::kQ5_K;
  }
  if (stem != "attn_v" && stem != "attn_qkv" && !stem.starts_with("ffn_down")) return usual;
  if (is_sensitive(parse_number<std::int64_t>(parts[1]).value_or(0), layers)) return DType::kQ6_K;
  // Where eight heads share each value, its matrix is small enough for a bit more.
  const auto* attention = model.first<AttentionSpec>();
  const bool is_cheap =
      stem == "attn_v" && layers >= 80 && attention != nullptr && attention->heads >= 8 * attention->kv_heads;
  return is_cheap && usual == DType::kQ4_K ? DType::kQ5_K : usual;
}

}  // namespace

DType wanted_type(const formats::ModelFile& source, const ModelSpec& model, const formats::TensorInfo& tensor,
                  DType requested) {
  const std::string_view name = tensor.name;
  if (is_of_other_modality(name)) return dtype_from_id(tensor.type_id).value_or(requested);
  constexpr std::string_view kKeptInF32[] = {".bias",
                                             ".ffn_gate_inp.weight",
                                             ".ffn_gate_inp_shexp.weight",
                                             "_conv1d.weight",
                                             ".shortconv.conv.weight",
                                             ".ssm_a",
                                             ".ssm_d",
                                             "norm.weight",
                                             "position_embd.weight",
                                             "token_types.weight",
                                             "cls.weight",
                                             "cls.output.weight"};
  if (tensor.shape.rank() == 1 ||
      std::ranges::any_of(kKeptInF32, [&](std::string_view ending) { return name.ends_with(ending); }))
    return DType::kF32;
  if (!is_quantized(requested)) return requested;
  // Such experts were trained in that type.
  if (tensor.shape.rank() == 3 && dtype_from_id(tensor.type_id) == DType::kMXFP4) return DType::kMXFP4;
  // These matrices are small, and they steer every layer or choose what attention sees.
  if (name == "per_layer_model_proj.weight" || name.find(".indexer.") != std::string_view::npos)
    return DType::kQ8_0;
  const bool is_mix = info(requested).block_size > 32;
  // The head's rounding errors go straight into the logits.
  const std::string_view head =
      source.find("output.weight") != nullptr ? "output.weight" : "token_embd.weight";
  if (name == head) return is_mix ? DType::kQ6_K : DType::kQ8_0;
  return is_mix ? type_in_mix(model, name, requested) : requested;
}

DType with_small_blocks(DType dtype) {
  if (dtype == DType::kQ4_K) return DType::kQ5_0;
  if (dtype == DType::kQ5_K) return DType::kQ5_1;
  return dtype == DType::kQ6_K ? DType::kQ8_0 : dtype;
}

}  // namespace keel::models
