#include "models/architecture.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "base/errors.h"
#include "base/strings.h"
#include "models/embedding.h"
#include "models/inert_keys.h"
#include "models/layers/rope.h"
#include "models/open.h"

namespace keel::models {
namespace {

constexpr std::array kArchitectures = {
    &kLlama,         &kMistral,      &kMixtral,   &kMistral3,  &kSmolLm3,    &kGranite,       &kGraniteMoe,
    &kGraniteHybrid, &kQwen2,        &kQwen3,     &kQwen3Moe,  &kQwen3Next,  &kQwen35,        &kQwen35Moe,
    &kQwen4,         &kQwen4Dense,   &kGemma3,    &kGemma4,    &kPhi3,       &kLfm2,          &kLfm2Moe,
    &kNemotronH,     &kNemotronHMoe, &kDeepSeek2, &kGlmFlash,  &kGlm4Moe,    &kMiniMaxM2,     &kGptOss,
    &kGpt2,          &kBert,         &kRoberta,   &kNomicBert, &kModernBert, &kGemmaEmbedding};
constexpr std::string_view kKvHeadsKey = "attention.head_count_kv";

Status unsupported_architecture(std::string_view name, const std::vector<std::string_view>& known) {
  return error(StatusCode::kUnsupported,
               "unknown or unsupported architecture '{}'. Choose a model of one that Keel runs: {}.",
               printable(name), join(known, ", "));
}

AttentionSpec read_heads(Settings& keys, std::int64_t hidden_size) {
  AttentionSpec spec{.heads = keys.count("attention.head_count")};
  keys.require(keys.has("attention.key_length") || hidden_size % spec.heads == 0, "attention.head_count",
               fmt::format("must divide the width, {}", hidden_size));
  spec.head_size = keys.count("attention.key_length", hidden_size / spec.heads);
  keys.require(spec.head_size <= kMaxHeadSize, "attention.key_length",
               fmt::format("a head may have at most {} values", kMaxHeadSize));
  spec.scale = 1 / std::sqrt(static_cast<float>(spec.head_size));
  return spec;
}

std::vector<LayerSpec> read_layers(Settings& keys, std::size_t count, const AttentionSpec& attention,
                                   bool varies) {
  const auto sizes = [&](std::string_view key, std::optional<std::int64_t> fallback = {}) {
    return varies ? keys.counts(key, count, fallback) : std::vector(count, keys.count(key, fallback));
  };
  // A model with experts in every layer need not state the size of a dense block.
  const bool has_only_experts =
      !keys.has("feed_forward_length") && keys.has("expert_count") && keys.has("expert_feed_forward_length");
  const std::vector<std::int64_t> dense =
      sizes(has_only_experts ? "expert_feed_forward_length" : "feed_forward_length");
  const std::vector<std::int64_t> kv_heads = sizes(kKvHeadsKey, attention.heads);
  std::vector<LayerSpec> layers;
  for (std::size_t layer = 0; layer < count; ++layer) {
    keys.require(kv_heads[layer] == 0 || attention.heads % kv_heads[layer] == 0, kKvHeadsKey,
                 fmt::format("must divide the {} heads", attention.heads));
    AttentionSpec own = attention;
    own.kv_heads = kv_heads[layer];
    layers.push_back({own, DenseSpec{dense[layer]}});
  }
  return layers;
}

/// The sizes that the architecture has not read must be the usual ones, and none may be 0.
void refuse_other_sizes(Settings& keys, const ModelSpec& model, std::int64_t head_size) {
  const auto require_same = [&](std::string_view key, std::int64_t usual, std::string_view feature) {
    if (!keys.is_read(key)) keys.refuse(keys.count(key, usual) != usual, key, feature);
  };
  require_same("attention.value_length", head_size, "keys and values of different sizes");
  require_same("attention.key_length_swa", head_size, "layers of different sizes");
  require_same("attention.value_length_swa", head_size, "layers of different sizes");
  if (keys.is_read("rope.dimension_count"))
    require_same("rope.dimension_count_swa", keys.count("rope.dimension_count", head_size),
                 "layers of different sizes");
  for (const LayerSpec& layer : model.layers) {
    const auto* attention = layer.find<AttentionSpec>();
    const auto* dense = layer.find<DenseSpec>();
    keys.require(attention == nullptr || attention->kv_heads > 0, kKvHeadsKey, "must not hold 0");
    keys.require(dense == nullptr || dense->size > 0, "feed_forward_length", "must not hold 0");
  }
}

/// Converters may repeat the model's RoPE base for the window layers of an architecture that has only one.
void refuse_unused_window_base(Settings& keys, const ModelSpec& model) {
  if (std::ranges::none_of(model.layers, &LayerSpec::has_window) || model.ropes.size() > 1) return;
  const float base = keys.positive("rope.freq_base", kDefaultRopeBase);
  keys.refuse(keys.positive("rope.freq_base_swa", base) != base, "rope.freq_base_swa",
              "a second RoPE base for this architecture");
}

}  // namespace

void ImportedConfig::set_counts(std::string_view key, std::int64_t layers,
                                const std::function<std::int64_t(std::int64_t)>& entry) {
  std::vector<std::int32_t> list(static_cast<std::size_t>(layers));
  for (std::int64_t layer = 0; layer < layers; ++layer) list[layer] = static_cast<std::int32_t>(entry(layer));
  set(key, list);
}

void ImportedConfig::set_flags(std::string_view key, std::int64_t layers,
                               const std::function<bool(std::int64_t)>& entry) {
  std::vector<std::uint8_t> list(static_cast<std::size_t>(layers));
  for (std::int64_t layer = 0; layer < layers; ++layer) list[layer] = entry(layer) ? 1 : 0;
  set(key, {formats::ValueType::kBool, true, std::as_bytes(std::span(list))});
}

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

std::vector<const HfLayout*> hf_layouts_of(std::string_view name) {
  std::vector<const HfLayout*> layouts;
  for (const Architecture* architecture : kArchitectures) {
    if (architecture->name == name && architecture->hf_layout != nullptr)
      layouts.push_back(architecture->hf_layout);
  }
  return layouts;
}

Result<Description> describe_model(const formats::Metadata& metadata) {
  KEEL_TRY(check_is_model(metadata));
  KEEL_ASSIGN(const std::string_view name, metadata.string("general.architecture"));
  KEEL_ASSIGN(const Architecture* architecture, find_architecture(name));

  ModelSpec model{.architecture = std::string(name)};
  KEEL_ASSIGN(model.rotation, read_rotation(metadata));
  Settings keys(metadata, model.architecture + ".");
  const std::int64_t layers = keys.count("block_count");
  keys.require(layers <= kMaxLayers, "block_count", fmt::format("must be at most {}", kMaxLayers));
  model.hidden_size = keys.count("embedding_length");
  keys.refuse(keys.count_or("embedding_length_out", model.hidden_size) != model.hidden_size,
              "embedding_length_out", "a projection of the hidden states");
  const formats::MetadataValue* tokens = metadata.find("tokenizer.ggml.tokens");
  model.vocab_size = tokens != nullptr ? static_cast<std::int64_t>(tokens->size()) : keys.count("vocab_size");
  model.logit_cap = keys.nonzero("final_logit_softcapping", 0);
  keys.require(model.logit_cap >= 0, "final_logit_softcapping", "must not be negative");
  const AttentionSpec attention = read_heads(keys, model.hidden_size);
  model.context_length = keys.count("context_length");
  KEEL_TRY(keys.status());
  model.layers =
      read_layers(keys, static_cast<std::size_t>(layers), attention, architecture->varies_by_layer);
  KEEL_TRY(keys.status());
  architecture->configure(keys, model);
  configure_embedding(keys, model);
  refuse_other_sizes(keys, model, attention.head_size);
  refuse_unused_window_base(keys, model);
  keys.refuse_unread("", kInertGgufKeys);
  KEEL_TRY(keys.status());
  return Description{architecture, std::move(model)};
}

}  // namespace keel::models
