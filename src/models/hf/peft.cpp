#include "models/hf/peft.h"

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "base/errors.h"
#include "base/strings.h"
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
                                                 "target_parameters",
                                                 "task_type",
                                                 "use_rslora"};

/// Other ways to start an adapter, such as PiSSA, change the weights of the base model too.
constexpr std::string_view kPlainStarts[] = {"true", "\"gaussian\"", "\"eva\"", "\"orthogonal\""};

/// What `target_parameters` may name besides a plain weight, in the order in which PEFT wraps them.
constexpr std::string_view kExpertParameters[] = {"gate_up_proj", "up_proj", "down_proj"};

bool is_known_parameter(const Json& target) {
  const std::string_view path = target.string().value_or("");
  const std::string_view name = path.substr(path.rfind('.') + 1);
  return name == "weight" || std::ranges::count(kExpertParameters, name) > 0;
}

bool is_targeted(const Json& config, std::string_view parameter) {
  return std::ranges::any_of(config["target_parameters"].elements(), [=](const Json& target) {
    return fmt::format(".{}", parameter).ends_with(fmt::format(".{}", target.string().value_or("")));
  });
}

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
    if (is_fine && (key != "target_parameters" || std::ranges::all_of(value.elements(), is_known_parameter)))
      continue;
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

Result<Modules> group_by_module(std::vector<TensorInfo> saved, const ModelSpec& model,
                                std::vector<TensorInfo>& copies) {
  constexpr std::string_view kRoot = "base_model.model.";
  Modules modules;
  for (TensorInfo& tensor : saved) {
    std::string_view name = tensor.name;
    if (name.starts_with(kRoot)) name.remove_prefix(kRoot.size());
    // PEFT saves a copy of an embedding that it adapts.
    const bool is_copy =
        name.ends_with(".base_layer.weight") && tensor.shape == Shape{model.vocab_size, model.hidden_size};
    if (is_copy) {
      copies.push_back(tensor);
      copies.back().name =
          name.ends_with("lm_head.base_layer.weight") ? "output.weight" : "token_embd.weight";
    }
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

/// The parameter of the experts that a saved module adapts, or nothing if it is an ordinary module. PEFT
/// wraps the experts once for each parameter, and an inner wrapper is the `base_layer` of the next.
std::string expert_parameter(const Json& config, std::string_view module) {
  constexpr std::string_view kInner = ".base_layer";
  std::size_t depth = 0;
  for (; module.ends_with(kInner); ++depth) module.remove_suffix(kInner.size());
  std::vector<std::string> wrapped;
  for (const std::string_view name : kExpertParameters) {
    const std::string parameter = fmt::format("{}.{}", module, name);
    if (module.ends_with(".experts") && is_targeted(config, parameter)) wrapped.push_back(parameter);
  }
  return depth < wrapped.size() ? wrapped[wrapped.size() - 1 - depth] : "";
}

/// A is saved as [experts, rank, in], and B as [out, rank, experts], each with two of its axes joined.
Status add_expert_changes(const Json& config, const std::string& parameter, LowRank saved,
                          const ModelSpec& model, Adapter& adapter) {
  constexpr std::string_view kLayers = "layers.";
  const auto* spec = model.first<ExpertsSpec>();
  const std::size_t mark = parameter.find(kLayers);
  const bool is_pair = parameter.ends_with(".gate_up_proj");
  if (spec == nullptr || mark == std::string::npos || saved.a.shape[0] != saved.b.shape[1] ||
      saved.a.shape[0] % spec->count != 0 || (is_pair && saved.b.shape[0] % 2 != 0)) {
    return error(kInvalid, "the adapter's {} does not fit the model. Give the model that it was trained on.",
                 printable(parameter));
  }
  const std::string_view layer =
      split(std::string_view(parameter).substr(mark + kLayers.size()), '.').front();
  const std::int64_t experts = spec->count;
  const std::int64_t rank = saved.a.shape[0] / experts;
  const std::int64_t rows = saved.b.shape[0] / (is_pair ? 2 : 1);
  const bool alternates = model.architecture == "gpt-oss";
  KEEL_ASSIGN(const float factor, factor_of(config, parameter, rank));
  saved.a.shape = {experts, rank, saved.a.shape[1]};
  for (std::int64_t part = 0; part < (is_pair ? 2 : 1); ++part) {
    const auto fill = [=, joined = saved.b](std::span<float> values) -> Status {
      KEEL_ASSIGN(const std::vector<float> all, formats::read_floats(joined));
      for (std::int64_t i = 0; i < std::ssize(values); ++i) {
        const std::int64_t row = i / rank % rows;
        const std::int64_t source = is_pair && alternates ? 2 * row + part : part * rows + row;
        values[i] = factor * all[(source * rank + i % rank) * experts + i / rank / rows];
      }
      return {};
    };
    const char* role = parameter.ends_with(".down_proj") ? "down" : is_pair && part == 0 ? "gate" : "up";
    const std::string name = fmt::format("blk.{}.ffn_{}_exps.weight", layer, role);
    KEEL_ASSIGN(TensorInfo b, formats::generated(name, {experts, rows, rank}, fill));
    adapter.changes[name] = {saved.a, std::move(b)};
  }
  return {};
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
  Adapter adapter{path, std::move(weights.files)};
  KEEL_ASSIGN(Modules modules, group_by_module(std::move(weights.tensors), model, adapter.copies));
  KEEL_TRY(weights.damage);
  for (const auto& [module, change] : Modules(modules)) {
    const std::string parameter = expert_parameter(config, module);
    if (parameter.empty()) continue;
    KEEL_TRY(add_expert_changes(config, parameter, change, model, adapter));
    modules.erase(module);
  }
  KEEL_ASSIGN(const HfLayout* layout, find_layout(modules, model));

  // Each B has the rows of its module's weight, so it is translated as that weight would be.
  std::vector<TensorInfo> saved;
  for (const auto& [module, change] : modules) {
    const std::string key = is_targeted(config, module + ".weight") ? module + ".weight" : module;
    KEEL_ASSIGN(const float factor, factor_of(config, key, change.b.shape.row_size()));
    KEEL_ASSIGN(saved.emplace_back(),
                formats::each_value(change.b, [=](float value) { return value * factor; }));
    saved.back().name = module + ".weight";
    saved.back().labels = {module};
  }
  KEEL_ASSIGN(const std::vector<TensorInfo> translated,
              translate_hf_tensors(std::move(saved), *layout, model));
  for (const TensorInfo& b : translated) {
    KEEL_ASSIGN(TensorInfo a, partner_of(b, modules, *layout, model));
    adapter.changes[b.name] = {std::move(a), b};
  }
  return adapter;
}

}  // namespace keel::models
