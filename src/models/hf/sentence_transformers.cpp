#include "models/hf/sentence_transformers.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/json_file.h"
#include "keel/base/log.h"
#include "models/vocabulary_keys.h"

namespace keel::models {
namespace {

/// Null if there is no such file.
Result<Json> read_optional_json(const std::string& path) {
  Result<Json> json = formats::read_json_file(path);
  return json.status().code() == StatusCode::kNotFound ? Json() : std::move(json);
}

Status unsupported_module(std::string_view feature, const Json& value) {
  return error(StatusCode::kUnsupported,
               "unsupported model: Keel does not implement {} {}. Choose another model.", feature,
               value.excerpt());
}

/// Of a dotted name, such as torch.nn.modules.linear.Identity.
std::string_view last_part(const Json& name) {
  const std::string_view whole = name.string().value_or("");
  return whole.substr(whole.rfind('.') + 1);
}

Status import_pooling(const Json& settings, bool has_prompts, ImportedConfig& out) {
  std::vector<std::string_view> modes;
  const Json named = settings["pooling_mode"];
  for (const Json& mode : named.string() ? std::vector{named} : named.elements())
    modes.push_back(mode.string().value_or(""));
  for (const auto& [key, value] : settings.members()) {
    if (named.is_null() && key.starts_with("pooling_mode_") && value.boolean() == true)
      modes.push_back(key.substr(std::string_view("pooling_mode_").size()));
  }
  if (has_prompts && settings["include_prompt"].boolean() == false)
    return unsupported_module("the pooling", settings);
  const std::string_view mode = modes.empty() ? "mean" : modes.front();
  constexpr std::pair<std::string_view, Pooling> kModes[] = {{"mean", Pooling::kMean},
                                                             {"mean_tokens", Pooling::kMean},
                                                             {"cls", Pooling::kCls},
                                                             {"cls_token", Pooling::kCls},
                                                             {"lasttoken", Pooling::kLast}};
  for (const auto& [name, pooling] : kModes) {
    if (name != mode || modes.size() > 1) continue;
    out.set_count("pooling_type", static_cast<int>(pooling));
    return {};
  }
  return error(StatusCode::kUnsupported,
               "unsupported model: it pools by {}, and Keel takes the mean, the first token or the last. "
               "Choose another model.",
               printable(join(modes, " and ")));
}

/// Returns the name of its activation.
Result<std::string> import_dense(const std::string& folder, std::size_t number, ImportedConfig& out,
                                 formats::Safetensors& weights) {
  KEEL_ASSIGN(const Json settings, formats::read_json_file(folder + "/config.json"));
  const Json activation = settings["activation_function"];
  const std::string_view name = activation.is_null() ? "Tanh" : last_part(activation);
  if (name != "Tanh" && name != "Identity" && name != "GELU" && name != "SiLU")
    return unsupported_module("the activation", activation);
  if (settings["use_residual"].boolean() == true)
    return unsupported_module("use_residual", settings["use_residual"]);
  for (const char* key : {"module_input_name", "module_output_name"}) {
    if (settings[key].string().value_or("sentence_embedding") != "sentence_embedding")
      return unsupported_module("a Dense module for", settings[key]);
  }
  KEEL_ASSIGN(formats::Safetensors own, formats::open_safetensors(folder + "/model.safetensors"));
  KEEL_TRY(own.damage);
  for (formats::TensorInfo& tensor : own.tensors) {
    if (tensor.name == "linear.weight") {
      out.set_count(fmt::format("dense_{}_feat_in", number), tensor.shape.row_size());
      out.set_count(fmt::format("dense_{}_feat_out", number), tensor.shape.row_count());
    }
    if (tensor.name.starts_with("linear."))
      tensor.name.replace(0, tensor.name.find('.'), fmt::format("dense_{}", number));
    weights.tensors.push_back(std::move(tensor));
  }
  weights.files.insert(weights.files.end(), own.files.begin(), own.files.end());
  return name == "Identity" ? "linear" : ascii_lower(name);
}

/// Returns whether there are any.
bool import_prompts(const Json& settings, ImportedConfig& out) {
  std::vector<std::string> names;
  std::vector<std::string> prompts;
  for (const auto& [name, prompt] : settings["prompts"].members()) {
    names.emplace_back(name);
    prompts.emplace_back(prompt.string().value_or(""));
  }
  if (std::ranges::all_of(prompts, &std::string::empty)) return false;
  out.set("sentence.prompt_names", std::move(names));
  out.set("sentence.prompts", std::move(prompts));
  if (const auto name = settings["default_prompt_name"].string())
    out.set("sentence.default_prompt_name", *name);
  return true;
}

Status import_modules(const std::string& folder, std::span<const Json> modules, bool has_prompts,
                      ImportedConfig& out, formats::Safetensors& weights) {
  constexpr std::size_t kDenseModules = 2;  // GGUF has names for no more.
  std::vector<std::string> activations;
  for (std::size_t number = 0; number < modules.size(); ++number) {
    const std::string_view kind = last_part(modules[number]["type"]);
    const std::string_view path = modules[number]["path"].string().value_or("");
    if (path.starts_with('.') || path.find('/') != std::string_view::npos)
      return unsupported_module("modules in other folders, such as", modules[number]["path"]);
    const std::string own = fmt::format("{}/{}", folder, path);
    if (number == 0 && kind == "Transformer" && path.empty()) continue;
    if (number == 1 && kind == "Pooling") {
      KEEL_ASSIGN(const Json settings, formats::read_json_file(own + "/config.json"));
      KEEL_TRY(import_pooling(settings, has_prompts, out));
    } else if (number > 1 && kind == "Dense" && activations.size() < kDenseModules) {
      KEEL_ASSIGN(activations.emplace_back(), import_dense(own, number, out, weights));
    } else if (number > 1 && kind == "Normalize" && number + 1 == modules.size()) {
      out.set("sentence.normalize", true);
    } else {
      return unsupported_module(fmt::format("as module {}", number), modules[number]["type"]);
    }
  }
  if (!activations.empty()) out.set("sentence.dense_activations", std::move(activations));
  return {};
}

bool is_unused_head(std::string_view name, bool reranks) {
  const auto starts = [&](std::string_view prefix) { return name.starts_with(prefix); };
  if (starts("lm_head.") || starts("cls.predictions.") || starts("cls.seq_relationship.") ||
      starts("decoder."))
    return true;
  if (reranks) return starts("roberta.pooler.");
  return starts("head.") || starts("pooler.") || name.find(".pooler.") != std::string_view::npos;
}

}  // namespace

Status import_sentence_modules(const std::string& folder, HfConfig& config, formats::Safetensors& weights) {
  KEEL_ASSIGN(const Json list, read_optional_json(folder + "/modules.json"));
  if (!list.is_null() && !list.is_array())
    return error(StatusCode::kBadData, "modules.json is not a list. Download the file again.");
  const std::vector<Json> modules = list.elements();
  const std::optional<EmbeddingSpec> known = config.description.spec.embedding;
  if (!known && modules.size() < 2) return {};
  const bool reranks = known && known->reranks && modules.size() < 2;
  if (list.is_null() && !reranks) {
    log_message(
        LogLevel::kWarning,
        fmt::format("{} has no modules.json, so a vector is the plain mean, as in sentence-transformers. "
                    "If the model was published with one, download it again.",
                    folder));
  }

  ImportedConfig& out = config.imported;
  KEEL_ASSIGN(const Json general, read_optional_json(folder + "/config_sentence_transformers.json"));
  KEEL_ASSIGN(const Json transformer, read_optional_json(folder + "/sentence_bert_config.json"));
  KEEL_ASSIGN(const Json tokenizer, read_optional_json(folder + "/tokenizer_config.json"));
  const std::int64_t positions = config.description.spec.context_length;
  const std::int64_t length = transformer["max_seq_length"].integer().value_or(
      tokenizer["model_max_length"].integer().value_or(positions));
  if (length > 0 && length < positions) out.set_count("sentence.max_length", length);
  if (!reranks) out.set_count("pooling_type", static_cast<int>(Pooling::kMean));
  out.set("sentence.normalize", false);
  KEEL_TRY(import_modules(folder, modules, import_prompts(general, out), out, weights));
  KEEL_ASSIGN(config.description, describe_model(out.metadata));

  out.tied = true;
  std::erase_if(weights.tensors, [&](const formats::TensorInfo& tensor) {
    return is_unused_head(tensor.name, reranks) ||
           (known && !reranks && tensor.name.starts_with("classifier."));
  });
  return {};
}

Status check_sentence_case(const std::string& folder, const formats::Metadata& metadata) {
  KEEL_ASSIGN(const Json transformer, read_optional_json(folder + "/sentence_bert_config.json"));
  KEEL_ASSIGN(const bool lowercases, metadata.boolean(vocabulary_keys::kLowercases, false));
  const Json wanted = transformer["do_lower_case"];
  return wanted.boolean() == true && !lowercases
             ? unsupported_module("do_lower_case for this tokenizer:", wanted)
             : Status();
}

}  // namespace keel::models
