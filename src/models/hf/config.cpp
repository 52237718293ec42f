#include "models/hf/config.h"

#include "base/errors.h"

namespace keel::models {
namespace {

/// An empty list is absent.
void add_list(const Json& list, const std::string& key, formats::Metadata& flat) {
  const std::vector<Json> elements = list.elements();
  std::vector<double> numbers;
  std::vector<std::string> texts;
  for (const Json& element : elements) {
    if (const auto number = element.real()) numbers.push_back(*number);
    if (const auto text = element.string()) texts.emplace_back(*text);
  }
  if (elements.empty()) return;
  if (numbers.size() == elements.size()) return flat.set(key, numbers);
  if (texts.size() == elements.size()) return flat.set(key, std::move(texts));
  flat.set(key, "a list");
}

void add_members(const Json& object, std::string_view prefix, formats::Metadata& flat) {
  for (const auto& [name, value] : object.members()) {
    const std::string key = std::string(prefix).append(name);
    if (value.is_null()) {
      flat.set(key + ".is_null", true);
    } else if (const auto integer = value.integer()) {
      flat.set(key, *integer);
    } else if (const auto real = value.real()) {
      flat.set(key, *real);
    } else if (const auto flag = value.boolean()) {
      flat.set(key, *flag);
    } else if (const auto text = value.string()) {
      flat.set(key, *text);
    } else if (value.is_array()) {
      add_list(value, key, flat);
    } else {
      flat.set(key, "an object");
    }
  }
}

Result<formats::Metadata> flatten(const Json& config, const Architecture& architecture) {
  formats::Metadata flat;
  add_members(config, "", flat);
  // As in transformers, the older name wins.
  const Json scaling = config["rope_scaling"];
  const bool has_scaling = !scaling.is_null() && !(scaling.is_object() && scaling.members().empty());
  Json rope = has_scaling ? scaling : config["rope_parameters"];
  if (const Json local = rope["sliding_attention"];
      &architecture == &kGemma3 && local.is_object() &&
      local["rope_type"].string().value_or("default") == "default") {
    if (const auto base = local["rope_theta"].real()) flat.set("rope_local_base_freq", *base);
    rope = rope["full_attention"];
  }
  bool is_flat = rope.is_null() || rope.is_object();
  for (const auto& [name, value] : rope.members()) is_flat = is_flat && !value.is_object();
  if (!is_flat) {
    return error(StatusCode::kUnsupported,
                 "unsupported model: Keel does not implement the RoPE settings {}. Choose another model.",
                 rope.excerpt());
  }
  add_members(rope, "rope_parameters.", flat);
  for (const auto& [key, value] : architecture.hf_layout->defaults) {
    if (flat.contains(key) || flat.contains(std::string(key) + ".is_null")) continue;
    flat.set(key, std::visit([](auto number) { return formats::MetadataValue(number); }, value));
  }
  return flat;
}

Status check_is_plain_language_model(const Json& config, const Architecture& architecture) {
  for (const std::string_view key : {"quantization_config", "quantization"}) {
    if (config[key].is_null() ||
        (&architecture == &kGptOss && config[key]["quant_method"].string() == "mxfp4"))
      continue;
    return error(
        StatusCode::kUnsupported,
        "unsupported model: it has a {} ({}). Use the model's F32, F16 or BF16 weights, or a GGUF of it.",
        key, printable(config[key]["quant_method"].string().value_or(config[key].excerpt())));
  }
  for (const Json& entry : config["architectures"].elements()) {
    const std::string_view name = entry.string().value_or("");
    if (name.find("For") != std::string_view::npos && !name.ends_with("ForCausalLM") &&
        name != "Gemma3ForConditionalGeneration") {
      return error(StatusCode::kUnsupported,
                   "unsupported model: {} does not generate text. Choose a causal language model.",
                   printable(name));
    }
  }
  return {};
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
  KEEL_TRY(check_is_plain_language_model(config, *architecture));
  KEEL_ASSIGN(const formats::Metadata flat,
              flatten(config["text_config"].is_object() ? config["text_config"] : config, *architecture));

  ImportedConfig imported{.prefix = std::string(architecture->name) + "."};
  imported.metadata.set("general.architecture", architecture->name);
  imported.metadata.set("general.type", "model");
  Settings settings(flat, "");
  imported.set_count("vocab_size", settings.count("vocab_size"));
  architecture->import_config(settings, imported);
  KEEL_TRY(settings.status());
  KEEL_ASSIGN(Description description, describe_model(imported.metadata));
  return HfConfig{std::move(imported), std::move(description), architecture->hf_layout};
}

}  // namespace keel::models
