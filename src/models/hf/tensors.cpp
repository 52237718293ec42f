#include "models/hf/tensors.h"

#include <algorithm>
#include <cstring>
#include <set>
#include <tuple>

#include "base/byte_order.h"
#include "base/checked.h"
#include "base/errors.h"
#include "base/strings.h"
#include "formats/assembled.h"
#include "formats/safetensors/safetensors.h"
#include "formats/safetensors/small_floats.h"

namespace keel::models {
namespace {

using formats::TensorInfo;

constexpr std::string_view kEmbedding = "token_embd.weight";
constexpr std::string_view kHead = "output.weight";

using Change = HfModule::Change;

/// A name such as "model.layers.3.mlp.up_proj.weight", taken apart.
struct Place {
  enum class Part : std::uint8_t { kWeight, kBlocks, kScales, kBias };

  std::optional<std::uint32_t> layer;
  const HfModule* module = nullptr;  ///< Null if unknown.
  Part part = Part::kWeight;
  std::optional<std::uint32_t> expert;

  /// What the saved tensors that make one tensor have in common.
  auto target() const {
    return std::tuple(module == nullptr, layer, module != nullptr ? module->name : "", part == Part::kBias);
  }
  std::string gguf_name(std::string_view stem) const {
    return fmt::format("{}{}{}", layer ? fmt::format("blk.{}.", *layer) : "", stem,
                       part == Part::kBias ? ".bias" : module->ending);
  }
};

struct Saved {
  Place place;
  TensorInfo tensor;
};

bool take_prefix(std::string_view& name, std::string_view prefix) {
  if (!name.starts_with(prefix)) return false;
  name.remove_prefix(prefix.size());
  return true;
}

/// A bare parameter has no ending.
Place::Part take_ending(std::string_view& name) {
  using enum Place::Part;
  for (const auto& [ending, part] : {std::pair<std::string_view, Place::Part>{".weight", kWeight},
                                     {".bias", kBias},
                                     {".gamma", kWeight},
                                     {".beta", kBias},
                                     {"_bias", kBias},
                                     {"_blocks", kBlocks},
                                     {"_scales", kScales}}) {
    if (!name.ends_with(ending)) continue;
    name.remove_suffix(ending.size());
    return part;
  }
  return kWeight;
}

bool matches(std::string_view pattern, std::string_view name, Place& place) {
  const std::size_t mark = pattern.find('#');
  if (mark == std::string_view::npos) return pattern == name;
  if (!take_prefix(name, pattern.substr(0, mark))) return false;
  const std::size_t dot = std::min(name.find('.'), name.size());
  if (name.substr(dot) != pattern.substr(mark + 1)) return false;
  place.expert = parse_number<std::uint32_t>(name.substr(0, dot));
  return place.expert.has_value();
}

Place locate(std::string_view name, const HfLayout& layout) {
  constexpr std::string_view kTextPart = "language_model.";  // Of a model that also takes images.
  Place place;
  for (const std::string_view prefix : {kTextPart, layout.root, std::string_view("model."), kTextPart})
    take_prefix(name, prefix);
  if (take_prefix(name, layout.layers)) {
    const std::size_t dot = name.find('.');
    place.layer = parse_number<std::uint32_t>(name.substr(0, dot));
    if (!place.layer || dot == std::string_view::npos) return {};
    name.remove_prefix(dot + 1);
  }
  place.part = take_ending(name);
  for (const HfLayout* each = &layout; each != nullptr; each = each->base) {
    for (const HfModule& module : each->modules) {
      if (!matches(module.name, name, place)) continue;
      place.module = &module;
      return place;
    }
  }
  return {};
}

void transpose(TensorInfo& matrix) {
  if (matrix.shape.rank() != 2) return;
  matrix.shape = {matrix.shape[1], matrix.shape[0]};
  matrix.stored.transposed = true;
}

Result<TensorInfo> interleave_heads(TensorInfo tensor, std::int64_t head_size) {
  if (!tensor.stored.assemble) {
    tensor.stored.interleaved_run = head_size;
    return tensor;
  }
  if (head_size == 0 || head_size % 2 != 0 || tensor.shape[0] % head_size != 0)
    return formats::misfit(tensor);
  KEEL_ASSIGN(const TensorType type, tensor.type());
  return formats::assembled(
      tensor, type, [=](std::int64_t first, std::int64_t count, std::byte* out) -> Status {
        const std::int64_t start = first - first % head_size;
        KEEL_ASSIGN(const HostBuffer heads,
                    formats::read_rows(tensor, start, round_up(first + count - start, head_size)));
        for (std::int64_t row = first - start; row < first + count - start; ++row) {
          const std::int64_t source = row - row % head_size + row % head_size / 2 + row % 2 * (head_size / 2);
          out = std::copy_n(heads.data() + source * type.row_bytes(), type.row_bytes(), out);
        }
        return {};
      });
}

void widen(TensorInfo& tensor) {
  const auto dtype = static_cast<DType>(tensor.type_id);
  if (dtype == DType::kF32 || !is_float(dtype) || tensor.stored.assemble) return;
  tensor.stored.widened_from = dtype;
  tensor.type_id = static_cast<std::uint32_t>(DType::kF32);
  tensor.bytes = bytes_of(DType::kF32, tensor.shape.element_count());
}

/// One tensor from its experts, or from its blocks and scales.
Result<TensorInfo> join_parts(std::span<const Saved> parts) {
  const auto& [place, first] = parts.front();
  if (place.expert) {
    std::vector<TensorInfo> matrices;
    for (const Saved& part : parts) {
      if (part.place.expert != matrices.size()) {
        return error(StatusCode::kBadData, "tensor {} does not follow number {}. Download the model again.",
                     printable(part.tensor.name), std::ssize(matrices) - 1);
      }
      matrices.push_back(part.tensor);
    }
    return place.module->change == Change::kShards ? formats::concatenate(std::move(matrices))
                                                   : formats::stack(std::move(matrices));
  }
  if (parts.size() == 2 && place.part == Place::Part::kBlocks)
    return formats::join_mxfp4(first, parts[1].tensor);
  if (parts.size() > 1) {
    return error(StatusCode::kBadData, "tensor {} appears twice. Download the model again.",
                 place.gguf_name(place.module->gguf_name));
  }
  const Change change = place.module->change;
  if (place.part == Place::Part::kBias || (change != Change::kAlternate && change != Change::kTransposeEach))
    return first;
  if (first.stored.assemble) return formats::misfit(first);
  KEEL_ASSIGN(std::vector<TensorInfo> matrices, formats::matrices_of(first));
  std::ranges::for_each(matrices, transpose);
  return formats::stack(std::move(matrices));
}

Result<TensorInfo> gate_or_up(const TensorInfo& both, Change change, int which) {
  if (change == Change::kAlternate) return formats::every_other(both, which);
  if (both.shape.rank() == 2 && both.shape[0] % 2 == 0)
    return formats::pick_rows(both, {{which * both.shape[0] / 2, both.shape[0] / 2}});
  KEEL_ASSIGN(std::vector<TensorInfo> matrices, formats::matrices_of(both, which, 2));
  return formats::stack(std::move(matrices));
}

Status translate(std::span<const Saved> parts, std::int64_t head_size, std::vector<TensorInfo>& out) {
  const Place& place = parts.front().place;
  const Change change = place.module->change;
  KEEL_ASSIGN(TensorInfo tensor, join_parts(parts));
  if (change == Change::kHalves || change == Change::kAlternate) {
    const std::string_view gate = place.module->gguf_name;
    const std::string up = fmt::format("ffn_up{}", gate.substr(std::string_view("ffn_gate").size()));
    for (const int which : {0, 1}) {
      KEEL_ASSIGN(out.emplace_back(), gate_or_up(tensor, change, which));
      out.back().name = place.gguf_name(which == 0 ? gate : up);
    }
    return {};
  }
  if (change == Change::kInterleaveHeads) {
    KEEL_ASSIGN(tensor, interleave_heads(std::move(tensor), head_size));
  }
  // A quantized matrix or an adapter's is [out, in], even for a Conv1D.
  if (change == Change::kTranspose && !tensor.stored.assemble) transpose(tensor);
  if (change == Change::kConvolution && tensor.shape.rank() == 3 && tensor.shape[1] == 1)
    tensor.shape = {tensor.shape[0], tensor.shape[2]};
  if (tensor.shape.rank() == 1 || place.part == Place::Part::kBias || change == Change::kWiden ||
      change == Change::kConvolution)
    widen(tensor);
  if (change == Change::kAddOne) {
    KEEL_ASSIGN(tensor, formats::each_value(tensor, [](float gain) { return gain + 1; }));
  }
  // Only an MTP head has an embedding inside a layer.
  const bool is_of_head = place.layer && place.module->gguf_name == "token_embd";
  tensor.name = place.gguf_name(is_of_head ? "nextn.embed_tokens" : place.module->gguf_name);
  out.push_back(std::move(tensor));
  return {};
}

Status import_setting(const Saved& saved, ImportedConfig& config) {
  const TensorInfo& tensor = saved.tensor;
  if (tensor.type_id != formats::kLongType || tensor.shape.rank() != 1) {
    return error(StatusCode::kBadData,
                 "tensor {} has the type {}, and must be I64. Download the model again.",
                 printable(tensor.name), tensor.type_name());
  }
  std::vector<std::uint64_t> numbers(static_cast<std::size_t>(tensor.shape[0]));
  for (std::size_t i = 0; i < numbers.size(); ++i)
    numbers[i] =
        load<std::uint64_t>(tensor.stored.bytes.data() + i * sizeof(std::uint64_t), std::endian::little);
  config.set(saved.place.module->gguf_name, numbers);
  return {};
}

bool same_contents(const TensorInfo& a, const TensorInfo& b) {
  if (a.type_id != b.type_id || a.shape != b.shape || a.stored.bytes.size() != b.stored.bytes.size())
    return false;
  constexpr std::size_t kStep = 4 << 20;
  for (std::size_t offset = 0; offset < a.stored.bytes.size(); offset += kStep) {
    const HostBuffer left = a.stored.bytes.slice(offset, kStep);
    const HostBuffer right = b.stored.bytes.slice(offset, kStep);
    const bool same = std::memcmp(left.data(), right.data(), left.size()) == 0;
    left.evict();
    right.evict();
    if (!same) return false;
  }
  return true;
}

/// A tied matrix may be saved under either name or under both, and GGUF has it as the embedding.
Status resolve_head(std::vector<TensorInfo>& tensors, bool tied) {
  const auto find = [&](std::string_view name) {
    return std::find_if(tensors.begin(), tensors.end(), [&](const TensorInfo& t) { return t.name == name; });
  };
  const auto embedding = find(kEmbedding);
  const auto head = find(kHead);
  if (head == tensors.end() && !tied) {
    return error(StatusCode::kBadData,
                 "tensor lm_head.weight is missing, and tie_word_embeddings is false. Use a folder that was "
                 "saved with the model's head.");
  }
  if (head == tensors.end() || !tied) return {};
  if (embedding == tensors.end()) {
    head->name = kEmbedding;
  } else if (same_contents(*embedding, *head)) {
    tensors.erase(head);
  }
  return {};
}

/// transformers would drop a bias that the config does not call for, so the two must agree.
Status check_biases(std::span<const TensorInfo> tensors, const ImportedConfig& config) {
  for (const TensorInfo& tensor : tensors) {
    const auto is_this = [&](const ImportedConfig::OptionalTensor& each) {
      return tensor.name.ends_with(each.name);
    };
    if (!tensor.name.starts_with("blk.") || !tensor.name.ends_with(".bias") ||
        tensor.name.ends_with(".ssm_dt.bias") || std::ranges::any_of(config.optional_tensors, is_this))
      continue;
    const bool is_of_attention = tensor.name.find(".attn_") != std::string::npos;
    if (is_of_attention ? config.has_attention_biases : config.has_ffn_biases) continue;
    return error(StatusCode::kUnsupported,
                 "the weights hold {}, but config.json describes a model without that bias ({}). Use the "
                 "config that belongs to them.",
                 tensor.name, is_of_attention ? "attention_bias" : "mlp_bias");
  }
  return {};
}

Status check_optional_tensors(std::span<const TensorInfo> tensors, const ImportedConfig& config) {
  std::set<std::string_view> names;
  for (const TensorInfo& tensor : tensors) names.insert(tensor.name);
  for (const auto& [name, beside, key, is_present] : config.optional_tensors) {
    for (const std::string_view other : names) {
      if (!other.ends_with(beside)) continue;
      const std::string own = fmt::format("{}{}", other.substr(0, other.size() - beside.size()), name);
      if (names.contains(own) == is_present) continue;
      return error(StatusCode::kUnsupported,
                   "the weights {} {}, but config.json describes a model {} it ({}). Use the config that "
                   "belongs to them.",
                   is_present ? "lack" : "hold", own, is_present ? "with" : "without", key);
    }
  }
  return {};
}

}  // namespace

bool is_hf_buffer(std::string_view name) {
  constexpr std::string_view kOtherModalities[] = {
      "vision_tower.", "visual.",      "vision_embedder.",       "embed_vision.",
      "audio_tower.",  "embed_audio.", "multi_modal_projector.", "mm_projector."};
  take_prefix(name, "model.");
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias") || name.ends_with("embeddings.position_ids") ||
         name.ends_with("embeddings.token_type_ids") ||
         std::ranges::any_of(kOtherModalities,
                             [&](std::string_view start) { return name.starts_with(start); });
}

bool is_hf_module(std::string_view name, const HfLayout& layout) {
  return locate(name, layout).module != nullptr;
}

Result<std::vector<TensorInfo>> translate_hf_tensors(std::vector<TensorInfo> saved, const HfLayout& layout,
                                                     const ModelSpec& model) {
  std::vector<Saved> placed;
  placed.reserve(saved.size());
  for (TensorInfo& tensor : saved) placed.push_back({locate(tensor.name, layout), std::move(tensor)});
  std::ranges::sort(placed, {}, [](const Saved& each) {
    return std::tuple(each.place.target(), each.place.part, each.place.expert,
                      std::string_view(each.tensor.name));
  });

  std::vector<TensorInfo> tensors;
  const auto* attention = model.first<AttentionSpec>();
  for (auto next = placed.begin(); next != placed.end();) {
    if (next->place.module == nullptr) {
      tensors.push_back(std::move(next++->tensor));
      continue;
    }
    const auto end = std::find_if(
        next, placed.end(), [&](const Saved& other) { return other.place.target() != next->place.target(); });
    KEEL_TRY(translate({next, end}, attention != nullptr ? attention->head_size : 0, tensors));
    next = end;
  }
  if (layout.rearrange != nullptr) KEEL_TRY(layout.rearrange(model, tensors));
  return tensors;
}

Result<std::vector<TensorInfo>> import_hf_tensors(std::vector<TensorInfo> saved, HfConfig& config) {
  std::vector<TensorInfo> weights;
  for (TensorInfo& tensor : saved) {
    const Place place = locate(tensor.name, *config.layout);
    if (place.module != nullptr && place.module->change == Change::kSetting) {
      KEEL_TRY(import_setting({place, std::move(tensor)}, config.imported));
    } else {
      weights.push_back(std::move(tensor));
    }
  }
  KEEL_ASSIGN(std::vector<TensorInfo> tensors,
              translate_hf_tensors(std::move(weights), *config.layout, config.description.spec));
  auto place = tensors.begin();
  for (const auto& [name, values] : config.imported.tensors) {
    KEEL_ASSIGN(const HostBuffer bytes, HostBuffer::copy_of(std::as_bytes(std::span(values))));
    place = 1 + tensors.insert(place, {std::string(name),
                                       static_cast<std::uint32_t>(DType::kF32),
                                       {std::ssize(values)},
                                       bytes.size(),
                                       {bytes}});
  }
  KEEL_TRY(check_biases(tensors, config.imported));
  KEEL_TRY(check_optional_tensors(tensors, config.imported));
  KEEL_TRY(resolve_head(tensors, config.imported.tied));
  return tensors;
}

}  // namespace keel::models
