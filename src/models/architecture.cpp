#include "models/architecture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "models/inert_keys.h"
#include "models/layers/rope.h"
#include "models/open.h"

namespace keel::models {
namespace {

constexpr std::array kArchitectures = {&kLlama,  &kMistral,  &kMixtral,   &kGranite, &kQwen2,
                                       &kQwen3,  &kQwen3Moe, &kQwen3Next, &kQwen35,  &kQwen35Moe,
                                       &kGemma3, &kPhi3,     &kGptOss,    &kGpt2};
constexpr std::int64_t kMaxHeadSize = 1 << 16;

Status unsupported_architecture(std::string_view name, const std::vector<std::string_view>& known) {
  return error(StatusCode::kUnsupported,
               "unknown or unsupported architecture '{}'. Choose a model of one that Keel runs: {}.",
               printable(name), join(known, ", "));
}

AttentionSpec read_heads(Settings& keys, std::int64_t hidden_size) {
  AttentionSpec spec{.heads = keys.count("attention.head_count")};
  spec.kv_heads = keys.count("attention.head_count_kv", spec.heads);
  keys.require(spec.heads % spec.kv_heads == 0, "attention.head_count_kv",
               fmt::format("must divide the {} heads", spec.heads));
  keys.require(keys.has("attention.key_length") || hidden_size % spec.heads == 0, "attention.head_count",
               fmt::format("must divide the width, {}", hidden_size));
  spec.head_size = keys.count("attention.key_length", hidden_size / spec.heads);
  keys.require(spec.head_size <= kMaxHeadSize, "attention.key_length",
               fmt::format("a head may have at most {} values", kMaxHeadSize));
  keys.refuse(keys.count("attention.value_length", spec.head_size) != spec.head_size,
              "attention.value_length", "keys and values of different sizes");
  for (const std::string_view key : {"attention.key_length_swa", "attention.value_length_swa"})
    keys.refuse(keys.count(key, spec.head_size) != spec.head_size, key, "layers of different sizes");
  spec.scale = 1 / std::sqrt(static_cast<float>(spec.head_size));
  return spec;
}

/// A model with experts in every layer need not state the size of a dense block.
DenseSpec read_dense_size(Settings& keys) {
  const bool has_only_experts =
      !keys.has("feed_forward_length") && keys.has("expert_count") && keys.has("expert_feed_forward_length");
  return {keys.count(has_only_experts ? "expert_feed_forward_length" : "feed_forward_length")};
}

/// Converters may repeat the model's RoPE base for the window layers of an architecture that has only one.
void refuse_unused_window_base(Settings& keys, const ModelSpec& model) {
  const auto has_window = [](const LayerSpec& layer) {
    const auto* attention = layer.find<AttentionSpec>();
    return attention != nullptr && attention->window > 0;
  };
  if (std::ranges::none_of(model.layers, has_window) || model.ropes.size() > 1) return;
  const float base = keys.positive("rope.freq_base", kDefaultRopeBase);
  keys.refuse(keys.positive("rope.freq_base_swa", base) != base, "rope.freq_base_swa",
              "a second RoPE base for this architecture");
}

}  // namespace

Result<const Architecture*> find_architecture(std::string_view name) {
  std::vector<std::string_view> known;
  for (const Architecture* architecture : kArchitectures) {
    if (architecture->name == name) return architecture;
    if (known.empty() || known.back() != architecture->name) known.push_back(architecture->name);
  }
  return unsupported_architecture(name, known);
}

Result<const Architecture*> find_hf_architecture(std::string_view model_type) {
  std::vector<std::string_view> known;
  for (const Architecture* architecture : kArchitectures) {
    for (const std::string_view type : architecture->hf_model_types) {
      if (type == model_type) return architecture;
      known.push_back(type);
    }
  }
  return unsupported_architecture(model_type, known);
}

Result<Description> describe_model(const formats::Metadata& metadata) {
  KEEL_TRY(check_is_model(metadata));
  KEEL_ASSIGN(const std::string_view name, metadata.string("general.architecture"));
  KEEL_ASSIGN(const Architecture* architecture, find_architecture(name));
  Settings foreign_keys(metadata, "");
  foreign_keys.refuse_unless_inert(kInertForeignKeys);
  KEEL_TRY(foreign_keys.status());

  ModelSpec model{.architecture = std::string(name)};
  Settings keys(metadata, model.architecture + ".");
  const std::int64_t layers = keys.count("block_count");
  keys.require(layers <= kMaxLayers, "block_count", fmt::format("must be at most {}", kMaxLayers));
  model.hidden_size = keys.count("embedding_length");
  keys.refuse(keys.count_or("embedding_length_out", model.hidden_size) != model.hidden_size,
              "embedding_length_out", "embedding models");
  const DenseSpec dense = read_dense_size(keys);
  const formats::MetadataValue* tokens = metadata.find("tokenizer.ggml.tokens");
  model.vocab_size = tokens != nullptr ? static_cast<std::int64_t>(tokens->size()) : keys.count("vocab_size");
  model.logit_cap = keys.nonzero("final_logit_softcapping", 0);
  keys.require(model.logit_cap >= 0, "final_logit_softcapping", "must not be negative");
  const AttentionSpec attention = read_heads(keys, model.hidden_size);
  model.context_length = keys.count("context_length");
  KEEL_TRY(keys.status());
  model.layers.assign(static_cast<std::size_t>(layers), {attention, dense});
  architecture->configure(keys, model);
  refuse_unused_window_base(keys, model);
  keys.refuse_unread("", kInertGgufKeys);
  KEEL_TRY(keys.status());
  return Description{architecture, std::move(model)};
}

}  // namespace keel::models
