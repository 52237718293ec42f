#include "models/hf_tensors.h"

#include <algorithm>
#include <cstring>
#include <tuple>

#include "base/errors.h"
#include "base/strings.h"
#include "models/transformer.h"

namespace keel::models {
namespace {

using formats::TensorInfo;

constexpr std::string_view kEmbedding = "token_embd.weight";
constexpr std::string_view kHead = "output.weight";

/// A name such as "model.layers.3.mlp.up_proj.weight", taken apart.
struct Place {
  std::optional<std::uint32_t> layer;
  const HfModule* module = nullptr;  ///< Null if unknown.
  bool is_bias = false;
};

Place locate(std::string_view name, const HfLayout& layout) {
  Place place;
  if (name.starts_with(layout.root)) name.remove_prefix(layout.root.size());
  if (name.starts_with(layout.layers)) {
    name.remove_prefix(layout.layers.size());
    const std::size_t dot = name.find('.');
    place.layer = parse_number<std::uint32_t>(name.substr(0, dot));
    if (!place.layer || dot == std::string_view::npos) return {};
    name.remove_prefix(dot + 1);
  }
  place.is_bias = name.ends_with(".bias");
  if (!place.is_bias && !name.ends_with(".weight")) return {};
  name = name.substr(0, name.rfind('.'));
  for (const HfModule& module : layout.modules) {
    if (module.name == name) place.module = &module;
  }
  return place;
}

void translate(TensorInfo& tensor, const Place& place, std::int64_t head_size) {
  tensor.name = fmt::format("{}{}.{}", place.layer ? fmt::format("blk.{}.", *place.layer) : "",
                            place.module->gguf_name, place.is_bias ? "bias" : "weight");
  if (place.module->change == HfModule::Change::kInterleaveHeads) tensor.stored.interleaved_run = head_size;
  if (place.module->change == HfModule::Change::kTranspose && tensor.shape.rank() == 2) {
    tensor.shape = {tensor.shape[1], tensor.shape[0]};
    tensor.stored.transposed = true;
  }
  if (const auto dtype = static_cast<DType>(tensor.type_id);
      tensor.shape.rank() == 1 && dtype != DType::kF32) {
    tensor.stored.widened_from = dtype;
    tensor.type_id = static_cast<std::uint32_t>(DType::kF32);
    tensor.bytes = bytes_of(DType::kF32, tensor.shape[0]);
  }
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

}  // namespace

bool is_hf_buffer(std::string_view name) {
  return name.ends_with("rotary_emb.inv_freq") || name.ends_with(".attn.bias") ||
         name.ends_with(".attn.masked_bias");
}

Result<std::vector<TensorInfo>> import_hf_tensors(std::vector<TensorInfo> saved, const HfConfig& config) {
  std::vector<std::pair<Place, TensorInfo*>> placed;
  placed.reserve(saved.size());
  for (TensorInfo& tensor : saved) {
    placed.emplace_back(locate(tensor.name, *config.description.architecture->hf_layout), &tensor);
  }
  std::sort(placed.begin(), placed.end(), [](const auto& a, const auto& b) {
    const auto rank = [](const Place& p) {
      return std::tuple(p.module == nullptr, p.layer, p.module, p.is_bias);
    };
    return std::pair(rank(a.first), a.second) < std::pair(rank(b.first), b.second);
  });

  std::vector<TensorInfo> tensors;
  if (const std::vector<float>& factors = config.imported.rope_factors; !factors.empty()) {
    KEEL_ASSIGN(const HostBuffer bytes, HostBuffer::copy_of(std::as_bytes(std::span(factors))));
    tensors.push_back({std::string(kRopeFactors),
                       static_cast<std::uint32_t>(DType::kF32),
                       {std::ssize(factors)},
                       bytes.size(),
                       {bytes}});
  }
  for (const auto& [place, tensor] : placed) {
    if (place.module != nullptr) translate(*tensor, place, config.description.hyperparameters.head_size);
    tensors.push_back(std::move(*tensor));
  }
  KEEL_TRY(resolve_head(tensors, config.imported.tied));
  return tensors;
}

}  // namespace keel::models
