#include "models/hf/peft.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/errors.h"
#include "formats/assembled.h"
#include "formats/json_file.h"
#include "formats/safetensors/safetensors.h"
#include "models/hf/tensors.h"
#include "tokenizer/pattern.h"

namespace keel::models {
namespace {

using formats::TensorInfo;

/// The fields of adapter_config.json that Keel applies, and those that only steer training or say which
/// tensors were saved. Any other must be turned off.
constexpr std::string_view kKnownPeftFields[] = {"alpha_pattern",
                                                 "auto_mapping",
                                                 "base_model_name_or_path",
                                                 "ensure_weight_tying",
                                                 "eva_config",
                                                 "exclude_modules",
                                                 "fan_in_fan_out",
                                                 "inference_mode",
                                                 "layers_pattern",
                                                 "layers_to_transform",
                                                 "loftq_config",
                                                 "lora_alpha",
                                                 "lora_dropout",
                                                 "megatron_core",
                                                 "peft_version",
                                                 "qalora_group_size",
                                                 "r",
                                                 "rank_pattern",
                                                 "revision",
                                                 "runtime_config",
                                                 "target_modules",
                                                 "task_type",
                                                 "use_rslora"};

/// Other ways to start an adapter, such as PiSSA, change the weights of the base model too.
constexpr std::string_view kPlainStarts[] = {"true", "\"gaussian\"", "\"eva\"", "\"orthogonal\""};

Status check_peft_config(const Json& config) {
  constexpr std::string_view kOff[] = {"null", "false", "{}", "[]", "\"none\""};
  if (!config.contains("peft_type"))
    return {StatusCode::kBadData, "adapter_config.json names no peft_type. Use a folder that PEFT saved."};
  for (const auto& [key, value] : config.members()) {
    const std::string text = value.text();
    const bool is_fine =
        key == "peft_type" ? value.string() == "LORA"
                           : std::ranges::count(kKnownPeftFields, key) + std::ranges::count(kOff, text) > 0 ||
                                 (key == "init_lora_weights" && std::ranges::count(kPlainStarts, text) > 0);
    if (is_fine) continue;
    return error(StatusCode::kUnsupported,
                 "unsupported adapter: adapter_config.json sets {} to {}, which Keel does not "
                 "implement. Merge it into its base model with PEFT's merge_and_unload.",
                 printable(key), value.excerpt());
  }
  return {};
}

Result<float> factor_of(const Json& config, const std::string& module, std::int64_t rank) {
  Json alpha = config["lora_alpha"];
  for (const auto& [source, value] : config["alpha_pattern"].members()) {
    KEEL_ASSIGN(const text::Pattern pattern, text::Pattern::compile(fmt::format(R"(^(.*\.)?({})$)", source)));
    KEEL_ASSIGN(const bool matches, pattern.occurs_in(module));
    if (!matches) continue;
    alpha = value;
    break;
  }
  if (!alpha.is_null() && !alpha.real())
    return error(StatusCode::kBadData, "the alpha {} in adapter_config.json is no number", alpha.excerpt());
  const auto size = static_cast<double>(rank);
  return static_cast<float>(alpha.real().value_or(8) /
                            (config["use_rslora"].boolean() == true ? std::sqrt(size) : size));
}

/// The two matrices of each module, by its name in the base model.
using Modules = std::map<std::string, LowRank>;

Result<Modules> group_by_module(std::vector<TensorInfo> saved, const ModelSpec& model) {
  constexpr std::string_view kRoot = "base_model.model.";
  Modules modules;
  for (TensorInfo& tensor : saved) {
    std::string_view name = tensor.name;
    if (name.starts_with(kRoot)) name.remove_prefix(kRoot.size());
    // PEFT saves a copy of an embedding that it adapts. The copy is frozen, unless the vocabulary has grown.
    const bool is_copy =
        name.ends_with(".base_layer.weight") && tensor.shape == Shape{model.vocab_size, model.hidden_size};
    if (is_copy || is_hf_buffer(name)) continue;
    const std::size_t mark = std::min(name.rfind(".lora_"), name.size());
    const std::string_view part = name.substr(mark);
    LowRank& change = modules[std::string(name.substr(0, mark))];
    if (tensor.shape.rank() == 2 && part == ".lora_A.weight") {
      change.a = std::move(tensor);
    } else if (tensor.shape.rank() == 2 && part == ".lora_embedding_A") {
      KEEL_ASSIGN(change.a, formats::transposed(tensor));
    } else if (tensor.shape.rank() == 2 && (part == ".lora_B.weight" || part == ".lora_embedding_B")) {
      change.b = std::move(tensor);
    } else {
      return error(StatusCode::kUnsupported,
                   "unsupported adapter: tensor {} is no matrix of a plain LoRA. Merge the adapter "
                   "into its base model with PEFT's merge_and_unload.",
                   printable(tensor.name));
    }
  }
  for (const auto& [module, change] : modules) {
    if (change.a.name.empty() || change.b.name.empty())
      return error(StatusCode::kBadData, "{} lacks one of its two matrices. Download the adapter again.",
                   printable(module));
  }
  return modules;
}

Result<const HfLayout*> find_layout(const Modules& modules, const ModelSpec& model) {
  std::string unknown;
  for (const HfLayout* layout : hf_layouts_of(model.architecture)) {
    const auto stranger = std::ranges::find_if(
        modules, [&](const auto& each) { return !is_hf_module(each.first + ".weight", *layout); });
    if (stranger == modules.end()) return layout;
    unknown = stranger->first;
  }
  return error(
      kInvalid,
      "the adapter changes {}, which a {} model does not have. Give the model that it was trained on.",
      printable(unknown), model.architecture);
}

/// The A of a translated B. Its columns move as those of the base model's matrix do. It gets a first axis
/// for that, so that nothing takes its rows for the matrix's.
Result<TensorInfo> partner_of(const TensorInfo& b, const Modules& modules, const HfLayout& layout,
                              const ModelSpec& model) {
  std::vector<TensorInfo> parts;
  parts.reserve(b.labels.size());
  for (const std::string& module : b.labels) parts.push_back(modules.at(module).a);
  KEEL_ASSIGN(TensorInfo a, formats::stack(std::move(parts)));
  a.name = b.name;
  std::vector<TensorInfo> alone = {std::move(a)};
  if (layout.rearrange != nullptr && b.shape.rank() == 2) KEEL_TRY(layout.rearrange(model, alone));
  if (b.shape.rank() == 2) alone[0].shape = {alone[0].shape[1], alone[0].shape[2]};
  return alone[0];
}

}  // namespace

Result<Adapter> open_peft_folder(const std::string& path, const ModelSpec& model) {
  const std::filesystem::path folder = path;
  for (const char* name : {"adapter_config.json", "adapter_model.safetensors"}) {
    if (std::error_code ignored; std::filesystem::exists(folder / name, ignored)) continue;
    return error(StatusCode::kNotFound,
                 "{} is missing. Give a GGUF adapter, or a folder that PEFT saved with safetensors.", name);
  }
  KEEL_ASSIGN(const Json config, formats::read_json_file(folder / "adapter_config.json"));
  KEEL_TRY(check_peft_config(config));
  KEEL_ASSIGN(formats::Safetensors weights, formats::open_safetensors(folder / "adapter_model.safetensors"));
  KEEL_ASSIGN(const Modules modules, group_by_module(std::move(weights.tensors), model));
  KEEL_TRY(weights.damage);
  KEEL_ASSIGN(const HfLayout* layout, find_layout(modules, model));

  // Each B has the rows of its module's weight, so it is translated as that weight would be.
  std::vector<TensorInfo> saved;
  for (const auto& [module, change] : modules) {
    KEEL_ASSIGN(const float factor, factor_of(config, module, change.b.shape.row_size()));
    KEEL_ASSIGN(saved.emplace_back(),
                formats::each_value(change.b, [=](float value) { return value * factor; }));
    saved.back().name = module + ".weight";
    saved.back().labels = {module};
  }
  KEEL_ASSIGN(const std::vector<TensorInfo> translated,
              translate_hf_tensors(std::move(saved), *layout, model));
  Adapter adapter{path, std::move(weights.files)};
  for (const TensorInfo& b : translated) {
    KEEL_ASSIGN(TensorInfo a, partner_of(b, modules, *layout, model));
    adapter.changes[b.name] = {std::move(a), b};
  }
  return adapter;
}

}  // namespace keel::models
