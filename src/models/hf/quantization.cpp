#include "models/hf/quantization.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"
#include "formats/safetensors/safetensors.h"
#include "keel/base/log.h"

namespace keel::models {
namespace {

using formats::Packing;
using formats::TensorInfo;

Status unsupported_quantization(std::string_view key, const Json& value) {
  return error(
      StatusCode::kUnsupported,
      "unsupported model: its quantization_config has {} {}. Use the model's F32, F16 or BF16 weights, "
      "or a GGUF of it.",
      printable(key), value.excerpt());
}

/// Fails unless the setting is absent or is one of these, in upper or lower case.
Status require_one_of(const Json& config, std::string_view key,
                      std::initializer_list<std::string_view> allowed) {
  const Json value = config[key];
  if (value.is_null() || std::ranges::count(allowed, ascii_lower(value.string().value_or(value.text()))) > 0)
    return {};
  return unsupported_quantization(key, value);
}

Status read_fp8_block(const Json& config, std::string_view key, HfQuantization& out) {
  const Json sizes = config[key];
  if (sizes.is_null()) return {};
  out.fp8_block = {sizes.element(0).integer().value_or(0), sizes.element(1).integer().value_or(0)};
  const auto [least, most] = std::minmax(out.fp8_block.rows, out.fp8_block.columns);
  return least > 0 && most <= INT32_MAX && sizes.elements().size() == 2
             ? Status()
             : unsupported_quantization(key, sizes);
}

Status read_integers(const Json& config, std::string_view bits_key, formats::PackedMatrix format,
                     HfQuantization& out) {
  KEEL_TRY(format.packing == Packing::kAwq ? require_one_of(config, bits_key, {"4"})
                                           : require_one_of(config, bits_key, {"2", "3", "4", "8"}));
  format.bits = static_cast<int>(config[bits_key].integer().value_or(4));
  format.group_size = std::clamp<std::int64_t>(config["group_size"].integer().value_or(0), 0, INT32_MAX);
  const auto key = [](const formats::PackedMatrix& each) {
    return std::tuple(each.bits, each.group_size, each.is_symmetric);
  };
  if (out.integers && key(*out.integers) != key(format))
    return unsupported_quantization("a second kind of integers,", config);
  out.integers = std::move(format);
  return {};
}

Status read_gptq(const Json& config, HfQuantization& out) {
  const std::string_view format_key = config["checkpoint_format"].is_null() ? "format" : "checkpoint_format";
  KEEL_TRY(require_one_of(config, format_key, {"gptq", "gptq_v2"}));
  KEEL_TRY(require_one_of(config, "is_marlin_format", {"false"}));
  KEEL_TRY(require_one_of(config, "pack_dtype", {"int32"}));
  KEEL_TRY(require_one_of(config, "rotation", {}));
  KEEL_TRY(require_one_of(config, "adapter", {}));
  // A rule that starts with "-:" only leaves modules unquantized. Any other changes their bits or groups.
  for (const auto& [pattern, settings] : config["dynamic"].members()) {
    if (!pattern.starts_with("-:") && !settings.members().empty())
      return unsupported_quantization("dynamic", config["dynamic"]);
  }
  const bool is_v2 = ascii_lower(config[format_key].string().value_or("")) == "gptq_v2";
  return read_integers(config, "bits",
                       {.packing = is_v2 ? Packing::kGptqV2 : Packing::kGptq,
                        .is_symmetric = config["sym"].boolean().value_or(true)},
                       out);
}

Status read_compressed_tensors(const Json& config, HfQuantization& out) {
  KEEL_TRY(require_one_of(config, "transform_config", {"{}"}));
  KEEL_TRY(require_one_of(config["sparsity_config"], "format", {"dense"}));
  KEEL_TRY(require_one_of(config, "quantization_status", {"compressed"}));
  for (const auto& [name, group] : config["config_groups"].members()) {
    const Json owner = group["format"].is_null() ? config : group;
    KEEL_TRY(require_one_of(
        owner, "format", {"float-quantized", "naive-quantized", "pack-quantized", "nvfp4-pack-quantized"}));
    const Json weights = group["weights"];
    if (owner["format"].string() == "pack-quantized") {
      KEEL_TRY(require_one_of(weights, "strategy", {"group", "channel"}));
      KEEL_TRY(read_integers(weights, "num_bits",
                             {.packing = Packing::kCompressedTensors,
                              .is_symmetric = weights["symmetric"].boolean().value_or(true)},
                             out));
      continue;
    }
    KEEL_TRY(require_one_of(weights, "type", {"float"}));
    KEEL_TRY(require_one_of(weights, "symmetric", {"true"}));
    KEEL_TRY(read_fp8_block(weights, "block_structure", out));
  }
  return {};
}

/// Saved tensors by name, from which a weight takes its parts.
class SavedParts {
 public:
  explicit SavedParts(std::vector<TensorInfo> saved) {
    for (TensorInfo& tensor : saved) {
      const std::string name = tensor.name;
      by_name_.emplace(name, std::move(tensor));
    }
  }

  std::multimap<std::string, TensorInfo>& all() { return by_name_; }

  std::optional<TensorInfo> take(const std::string& name) {
    auto node = by_name_.extract(name);
    return node.empty() ? std::nullopt : std::optional(std::move(node.mapped()));
  }
  Result<TensorInfo> need(const std::string& name) {
    if (std::optional<TensorInfo> part = take(name)) return *std::move(part);
    return error(StatusCode::kBadData, "tensor {} is missing. Download the model again.", printable(name));
  }

 private:
  std::multimap<std::string, TensorInfo> by_name_;
};

Result<TensorInfo> join_integers(TensorInfo codes, const std::string& module, SavedParts& parts,
                                 const HfQuantization& settings) {
  const bool is_by_rows = codes.name.ends_with("_packed");
  if (!settings.integers || is_by_rows != (settings.integers->packing == Packing::kCompressedTensors)) {
    return error(StatusCode::kUnsupported,
                 "tensor {} holds packed integers, but config.json has no quantization_config "
                 "that describes them. Use the config that belongs to the weights.",
                 printable(codes.name));
  }
  formats::PackedMatrix matrix = *settings.integers;
  matrix.codes = std::move(codes);
  KEEL_ASSIGN(matrix.scales, parts.need(module + (is_by_rows ? ".weight_scale" : ".scales")));
  if (is_by_rows && matrix.is_symmetric) {
    matrix.zeros = parts.take(module + ".weight_zero_point");
  } else {
    KEEL_ASSIGN(matrix.zeros, parts.need(module + (is_by_rows ? ".weight_zero_point" : ".qzeros")));
  }
  matrix.groups = parts.take(module + (is_by_rows ? ".weight_g_idx" : ".g_idx"));
  parts.take(module + ".weight_shape");
  return formats::join_packed(std::move(matrix));
}

/// ModelOpt saves the factor of the matrix, and compressed-tensors its inverse.
Result<TensorInfo> join_fp4(TensorInfo codes, const std::string& module, SavedParts& parts,
                            MatrixFactors& factors) {
  const bool is_inverse = codes.name.ends_with("_packed");
  KEEL_ASSIGN(const TensorInfo scales, parts.need(module + ".weight_scale"));
  KEEL_ASSIGN(const TensorInfo global,
              parts.need(module + (is_inverse ? ".weight_global_scale" : ".weight_scale_2")));
  if (global.shape.element_count() != 1) return formats::misfit(global);
  KEEL_ASSIGN(const std::vector<float> factor, formats::read_floats(global));
  factors[module] = is_inverse ? 1 / factor[0] : factor[0];
  codes.labels = {module};
  return formats::join_nvfp4(codes, scales);
}

bool is_for_activations(std::string_view name) {
  constexpr std::string_view kEndings[] = {".input_scale",      ".input_global_scale",
                                           ".input_zero_point", "activation_scale",
                                           ".output_scale",     ".q_scale",
                                           ".k_scale",          ".v_scale",
                                           ".kv_scale"};
  return std::ranges::any_of(kEndings, [&](std::string_view ending) { return name.ends_with(ending); });
}

/// Packers give every quantized module a bias, which is zeros if the model has none.
Status drop_zero_bias(const std::string& name, SavedParts& parts) {
  const auto found = parts.all().find(name);
  if (found == parts.all().end()) return {};
  KEEL_ASSIGN(const std::vector<float> values, formats::read_floats(found->second));
  if (std::ranges::all_of(values, [](float value) { return value == 0; })) parts.all().erase(found);
  return {};
}

}  // namespace

Status read_hf_quantization(const Json& config, HfQuantization& out) {
  if (config.is_null()) return {};
  const std::string method = ascii_lower(config["quant_method"].string().value_or(""));
  if (method == "fp8") return read_fp8_block(config, "weight_block_size", out);
  if (method == "gptq") return read_gptq(config, out);
  if (method == "compressed-tensors") return read_compressed_tensors(config, out);
  if (method == "awq") {
    KEEL_TRY(require_one_of(config, "version", {"gemm"}));
    KEEL_TRY(require_one_of(config, "format", {"gemm"}));
    KEEL_TRY(require_one_of(config, "backend", {"autoawq", "auto"}));
    return read_integers(config, "bits", {.packing = Packing::kAwq}, out);
  }
  if (method.starts_with("modelopt"))
    return require_one_of(
        config, "quant_algo",
        {"nvfp4", "w4a16_nvfp4", "fp8", "fp8_pb_wo", "fp8_per_channel_per_token", "mixed_precision"});
  if (method == "mxfp4") return {};
  return method.empty() ? unsupported_quantization("the settings", config)
                        : unsupported_quantization("the method", config["quant_method"]);
}

Result<MatrixFactors> join_quantized(std::vector<TensorInfo>& saved, const HfQuantization& settings) {
  std::erase_if(saved, [](const TensorInfo& tensor) { return is_for_activations(tensor.name); });
  std::vector<std::string> weights;
  for (const TensorInfo& tensor : saved) {
    const bool is_packed = tensor.name.ends_with(".qweight") || tensor.name.ends_with(".weight_packed") ||
                           (tensor.type_id == formats::kByteType && tensor.name.ends_with(".weight"));
    const bool is_fp8 = dtype_from_id(tensor.type_id) == DType::kF8_E4M3 && !tensor.name.ends_with("_scale");
    if (is_packed || is_fp8) weights.push_back(tensor.name);
  }
  MatrixFactors factors;
  if (weights.empty()) return factors;

  SavedParts parts(std::exchange(saved, {}));
  std::size_t widened = 0;
  for (const std::string& name : weights) {
    KEEL_ASSIGN(TensorInfo weight, parts.need(name));
    const std::string module = name.substr(0, name.rfind('.'));
    if (dtype_from_id(weight.type_id) == DType::kF8_E4M3) {
      std::optional<TensorInfo> scales = parts.take(name + "_scale_inv");
      if (!scales) {
        KEEL_ASSIGN(scales, parts.need(name + "_scale"));
      }
      KEEL_ASSIGN(saved.emplace_back(), formats::join_fp8(weight, *scales, settings.fp8_block));
      continue;
    }
    const bool is_fp4 = weight.type_id == formats::kByteType;
    KEEL_ASSIGN(saved.emplace_back(), is_fp4 ? join_fp4(std::move(weight), module, parts, factors)
                                             : join_integers(std::move(weight), module, parts, settings));
    saved.back().name = module + ".weight";
    if (!is_fp4) KEEL_TRY(drop_zero_bias(module + ".bias", parts));
    widened += dtype_from_id(saved.back().type_id) == DType::kF16 ? 1 : 0;
  }
  if (widened > 0) {
    log_message(LogLevel::kInfo,
                fmt::format("{} quantized matrices take the memory of F16, since no block type holds "
                            "their values, as with GPTQ's act-order",
                            widened));
  }
  for (auto& [name, tensor] : parts.all()) saved.push_back(std::move(tensor));
  return factors;
}

Status add_matrix_scales(std::vector<TensorInfo>& tensors, const MatrixFactors& factors) {
  constexpr std::string_view kWeight = ".weight";
  // These are not used in a plain product, so their values must include the factor.
  constexpr std::string_view kFolded[] = {"attn_k_b.weight", "attn_v_b.weight", "token_embd.weight"};
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const std::string name = tensors[i].name;
    std::vector<float> scales;
    for (const std::string& label : std::exchange(tensors[i].labels, {})) scales.push_back(factors.at(label));
    if (scales.empty() || !name.ends_with(kWeight)) continue;
    if (std::ranges::any_of(kFolded, [&](std::string_view ending) { return name.ends_with(ending); })) {
      KEEL_ASSIGN(tensors[i], formats::each_value(
                                  tensors[i], [factor = scales[0]](float value) { return value * factor; }));
      continue;
    }
    const std::string own = name.substr(0, name.size() - kWeight.size()) + ".scale";
    // Gemma 4 has a scale for each expert already.
    if (const auto other = std::ranges::find(tensors, own, &TensorInfo::name); other != tensors.end()) {
      KEEL_ASSIGN(const std::vector<float> values, formats::read_floats(*other));
      if (values.size() != scales.size()) return formats::misfit(*other);
      std::ranges::transform(scales, values, scales.begin(), std::multiplies());
      other->name.clear();
    }
    KEEL_ASSIGN(tensors.emplace_back(),
                formats::generated(own, {std::ssize(scales)}, [=](std::span<float> values) {
                  std::ranges::copy(scales, values.begin());
                  return Status();
                }));
  }
  if (!factors.empty()) std::erase_if(tensors, [](const TensorInfo& tensor) { return tensor.name.empty(); });
  return {};
}

}  // namespace keel::models
