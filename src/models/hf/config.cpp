#include "models/hf/config.h"

#include "base/errors.h"
#include "base/strings.h"
#include "models/embedding.h"
#include "models/hf/flatten.h"
#include "models/inert_keys.h"

namespace keel::models {
namespace {

Status unsupported_rope(const Json& rope) {
  return error(StatusCode::kUnsupported,
               "unsupported model: Keel does not implement the RoPE settings {}. Choose another model.",
               rope.excerpt());
}

Status add_rope(const Json& rope, formats::Metadata& flat) {
  if (!rope.is_null() && !rope.is_object()) return unsupported_rope(rope);
  for (const auto& [name, value] : rope.members()) {
    for (const auto& [inner, setting] : value.members()) {
      if (!setting.is_null()) flatten_value(setting, fmt::format("rope_parameters.{}.{}", name, inner), flat);
    }
    if (!value.is_null() && !value.is_object())
      flatten_value(value, fmt::format("rope_parameters.{}", name), flat);
  }
  return {};
}

/// Gemma 3 and ModernBERT have settings for each kind of layer, and `rope_scaling` adds to those of the
/// global layers.
Status add_rope_by_layer(const Json& by_layer, const Json& scaling, formats::Metadata& flat) {
  for (const auto& [kind, rope] : by_layer.members()) {
    if (kind != "full_attention" && kind != "sliding_attention") return unsupported_rope(by_layer);
  }
  for (const auto& [name, value] : by_layer["sliding_attention"].members()) {
    if (name == "rope_theta") {
      flatten_value(value, "rope_local_base_freq", flat);
    } else if ((name != "rope_type" && name != "type") || value.string() != "default") {
      return unsupported_rope(by_layer);
    }
  }
  KEEL_TRY(add_rope(by_layer["full_attention"], flat));
  if (scaling.contains("type")) flat.erase("rope_parameters.rope_type");
  return add_rope(scaling, flat);
}

Result<formats::Metadata> flatten_config(const Json& config, const Architecture& architecture) {
  formats::Metadata flat = flatten(config);
  for (const auto& [layer, settings] : config["per_layer_config"].members()) {
    const std::optional<std::uint32_t> number = parse_number<std::uint32_t>(layer);
    const std::string group = "per_layer_config." + (number ? std::to_string(*number) : std::string(layer));
    if (!settings.is_object()) flatten_value(settings, group, flat);
    for (const auto& [name, value] : settings.members())
      flatten_value(value, fmt::format("{}.{}", group, name), flat);
  }
  // As in transformers, the older name wins.
  const Json scaling = config["rope_scaling"];
  const bool has_scaling = !scaling.is_null() && !(scaling.is_object() && scaling.members().empty());
  KEEL_TRY(architecture.hf_layout == kGemma3.hf_layout || &architecture == &kModernBert
               ? add_rope_by_layer(config["rope_parameters"], scaling, flat)
               : add_rope(has_scaling ? scaling : config["rope_parameters"], flat));
  for (const auto& [key, value] : architecture.hf_layout->defaults) {
    if (flat.contains(key) || flat.contains(std::string(key) + ".is_null")) continue;
    flat.set(key, std::visit([](auto number) { return formats::MetadataValue(number); }, value));
  }
  return flat;
}

/// Fails for a head that Keel does not run. Returns whether the head is one that classifies a text.
Result<bool> check_head(const Json& config, bool is_encoder) {
  bool classifies = false;
  for (const Json& entry : config["architectures"].elements()) {
    const std::string_view name = entry.string().value_or("");
    const std::string_view task = name.substr(std::min(name.rfind("For"), name.size()));
    classifies = classifies || task == "ForSequenceClassification";
    if (task.empty() || (is_encoder ? classifies || task == "ForMaskedLM" || task == "ForPreTraining"
                                    : task == "ForCausalLM" || task == "ForConditionalGeneration"))
      continue;
    return error(StatusCode::kUnsupported, "unsupported model: {} does not {}.", printable(name),
                 is_encoder ? "embed or rerank. Choose a model that does"
                            : "generate text. Choose a causal language model");
  }
  return classifies;
}

bool is_of_hf_type(const LayerSpec& layer, std::string_view type) {
  if (layer.find<ShortConvSpec>() != nullptr) return type == "conv";
  if (layer.is_recurrent())
    return type == "linear_attention" || (type == "mamba" && layer.find<Mamba2Spec>() != nullptr);
  if (std::holds_alternative<std::monostate>(layer.mixer)) return type == "mlp" || type == "moe";
  if (layer.has_window()) return type == "sliding_attention";
  const auto* attention = layer.find<AttentionSpec>();
  return type == "full_attention" || type == "attention" ||
         (type == "indexed_attention" && attention != nullptr && attention->indexer);
}

/// Not every architecture reads `layer_types`, and none may contradict it.
void check_layer_types(Settings& config, const ModelSpec& model) {
  const std::span<const std::string> types = config.texts("layer_types");
  if (types.empty()) return;
  config.require(types.size() == model.layers.size(), "layer_types", "must have an entry for each layer");
  for (std::size_t layer = 0; layer < std::min(types.size(), model.layers.size()); ++layer) {
    if (is_of_hf_type(model.layers[layer], types[layer])) continue;
    return config.refuse(true, "layer_types",
                         fmt::format("a layer of type '{}' with this config", printable(types[layer])));
  }
}

}  // namespace

Result<HfConfig> import_hf_config(const Json& config) {
  const std::optional<std::string_view> model_type = config["model_type"].string();
  if (!model_type) {
    return error(
        StatusCode::kBadData,
        "it names no model_type, so the architecture is unknown. Use a folder that transformers saved.");
  }
  KEEL_ASSIGN(const Architecture* architecture, find_hf_architecture(*model_type));
  // A model that also takes images may have a text part of another architecture.
  if (const std::optional<std::string_view> text_type = config["text_config"]["model_type"].string()) {
    KEEL_ASSIGN(architecture, find_hf_architecture(*text_type));
  }
  const Json text_config = config["text_config"].is_object() ? config["text_config"] : config;
  if (architecture == &kGemma3 && text_config["use_bidirectional_attention"].boolean() == true)
    architecture = &kGemmaEmbedding;
  KEEL_TRY(check_head(text_config, architecture->is_encoder).status());
  KEEL_ASSIGN(const bool classifies, check_head(config, architecture->is_encoder));
  HfQuantization quantization;
  for (const Json& part : {config, config["text_config"]}) {
    // MLX uses the second name.
    KEEL_TRY(read_hf_quantization(
        part[part["quantization_config"].is_null() ? "quantization" : "quantization_config"], quantization));
  }
  KEEL_ASSIGN(formats::Metadata flat, flatten_config(text_config, *architecture));
  // The head belongs to the whole model, and not to its text part.
  if (const std::optional<bool> tied = config["tie_word_embeddings"].boolean())
    flat.set("tie_word_embeddings", *tied);

  ImportedConfig imported;
  imported.set_architecture(architecture->name);
  imported.metadata.set("general.type", "model");
  Settings settings(flat, "");
  const std::int64_t vocab_size = settings.count("vocab_size");
  architecture->import_config(settings, imported);
  imported.set_count("vocab_size", vocab_size);
  if (classifies) imported.set_count("pooling_type", kRankPooling);
  if (architecture->is_encoder)
    settings.require(!settings.flag("is_causal", false), "is_causal", "must be false for an encoder");
  settings.refuse_unless_inert(kInertConfigKeys);
  settings.refuse_unread("rope_parameters.", kInertRopeKeys);
  KEEL_TRY(settings.status());
  KEEL_ASSIGN(Description description, describe_model(imported.metadata));
  check_layer_types(settings, description.spec);
  KEEL_TRY(settings.status());
  return HfConfig{std::move(imported), std::move(description), architecture->hf_layout,
                  std::move(quantization)};
}

}  // namespace keel::models
