#include "cli/flags/model_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "hub/names.h"
#include "keel/engine/fetch.h"
#include "models/open.h"
#include "os/process.h"
#include "runtime/decoder.h"

namespace keel::cli {
namespace {

Status set_variable(const char* name, std::string_view value) {
  return set_environment(name, std::string(value)) ? Status() : Status(StatusCode::kOutOfMemory, {});
}

Result<MetadataOverride> parse_metadata_override(std::string_view text) {
  const std::size_t equals = text.find('=');
  const std::string key(text.substr(0, equals));
  const std::string_view typed =
      equals == std::string_view::npos || key.empty() ? "" : text.substr(equals + 1);
  const std::string_view value = typed.substr(typed.find(':') + 1);
  if (typed == "none") return MetadataOverride{key};
  if (typed.starts_with("str:")) return MetadataOverride{key, std::string(value)};
  if (typed == "bool:true" || typed == "bool:false") return MetadataOverride{key, value == "true"};
  if (const auto number = parse_number<std::int64_t>(value); number && typed.starts_with("int:"))
    return MetadataOverride{key, *number};
  if (const auto number = parse_number<double>(value); number && typed.starts_with("float:"))
    return MetadataOverride{key, *number};
  return wrong_value(text, "KEY=TYPE:VALUE, such as tokenizer.ggml.pre=str:llama3, or KEY=none");
}

Status add_metadata_overrides(std::string_view list, std::vector<MetadataOverride>& overrides) {
  for (const std::string_view text : split(list, ',')) {
    KEEL_ASSIGN(overrides.emplace_back(), parse_metadata_override(text));
  }
  return {};
}

Status add_adapters(std::string_view list, bool has_scales, std::vector<AdapterOptions>& adapters) {
  for (const std::string_view item : split(list, ',')) {
    const std::size_t colon = has_scales ? std::min(item.rfind(':'), item.size()) : item.size();
    const std::optional<double> scale =
        has_scales ? parse_number<double>(item.substr(std::min(colon + 1, item.size()))) : 1;
    if (colon == 0 || !scale)
      return wrong_value(item, has_scales ? "PATH:SCALE, such as style.gguf:0.5" : "a path");
    adapters.push_back({std::string(item.substr(0, colon)), static_cast<float>(*scale)});
  }
  return {};
}

}  // namespace

Result<ModelSource> ModelSource::parse(std::string_view name, bool on_hub) {
  if (name.empty()) return Status(StatusCode::kInvalidArgument, "the model's name is empty");
  if (on_hub) KEEL_TRY(hub::parse_model_name(name).status());
  return ModelSource{std::string(name), on_hub};
}

void ModelSource::declare(CommandLine& line) {
  declare_optional(line);
  require(line, name, "a model (-m PATH or -hf OWNER/NAME)");
}

void ModelSource::declare_optional(CommandLine& line) {
  const auto setter = [this](bool hub) {
    return [this, hub](std::string_view text) -> Status {
      if (!name.empty() && on_hub != hub) return {StatusCode::kInvalidArgument, "give -m or -hf, not both"};
      KEEL_ASSIGN(const ModelSource parsed, parse(text, hub));
      name = parsed.name;
      on_hub = hub;
      return {};
    };
  };
  line.add_value("-m,--model", "PATH", "A GGUF file (any shard) or a Hugging Face folder", setter(false));
  line.add_value("-hf,-hfr,--hf-repo", "NAME", "OWNER/NAME[@REVISION][:QUANT] on the hub; downloaded once",
                 setter(true));
  line.add_value("--override-kv", "KEY=TYPE:VALUE",
                 "Set a GGUF key (int, float, bool or str); KEY=none drops it",
                 [this](std::string_view text) { return add_metadata_overrides(text, overrides); });
  add_hub_options(line);
}

Result<std::string> ModelSource::local_path() const {
  return on_hub ? fetch_model(name, show_byte_progress, overrides) : name;
}

Result<formats::ModelFile> ModelSource::open_file() const {
  KEEL_ASSIGN(const std::string path, local_path());
  return models::open_model(path, overrides);
}

Result<Model> ModelSource::open(ModelOptions options) const {
  options.metadata = overrides;
  KEEL_ASSIGN(const std::string path, local_path());
  return open_together(path, options);
}

void add_hub_options(CommandLine& line) {
  line.add({.spellings = "--offline",
            .help = "Use only models that are already downloaded",
            .set = [](std::string_view) { return set_variable("HF_HUB_OFFLINE", "1"); }});
  line.add_value("-hft,--hf-token", "TOKEN", "For gated models (default: $HF_TOKEN)",
                 [](std::string_view token) { return set_variable("HF_TOKEN", token); });
}

Result<DType> parse_cache_type(std::string_view text) {
  const Result<std::size_t> choice = parse_choice(text, {"f16", "q8_0"});
  if (choice.ok()) return *choice == 0 ? DType::kF16 : DType::kQ8_0;
  return error(StatusCode::kInvalidArgument, "'{}' is not supported: the KV cache is f16 or q8_0.",
               printable(text));
}

void EngineFlags::declare(CommandLine& line, std::string length_help, bool needs_model) {
  needs_model ? source_.declare(line) : source_.declare_optional(line);
  add_device_options(line, model_, workers_);
  line.add_value("--lora", "PATH,...", "LoRA adapters: GGUF files or PEFT folders",
                 [this](std::string_view text) { return add_adapters(text, false, model_.adapters); });
  line.add_value("--lora-scaled", "PATH:SCALE,...", "The same, each with a scale",
                 [this](std::string_view text) { return add_adapters(text, true, model_.adapters); });
  line.add_flag("--lora-init-without-apply",
                line.name() == "serve" ? "Apply adapters only to requests that choose them" : "",
                [this] { applies_adapters_ = false; });
  line.add_value("-c,--ctx-size", "N", std::move(length_help), into_integer(length_, 0));
  line.add_value("-ub,--ubatch-size", "N", "Tokens per forward pass (default: 512)",
                 into_integer(pass_tokens_, 1));
  line.add_value("-b,--batch-size", "N", "An upper limit on -ub", into_integer(batch_size_, 1));
  const auto into_type = [](DType& target) {
    return [&target](std::string_view text) -> Status {
      KEEL_ASSIGN(target, parse_cache_type(text));
      return {};
    };
  };
  line.add_value("-ctk,--cache-type-k", "TYPE", "Cached keys: f16 (default) or q8_0", into_type(key_type_));
  line.add_value("-ctv,--cache-type-v", "TYPE", "Cached values: f16 (default) or q8_0",
                 into_type(value_type_));
}

Result<ModelOptions> EngineFlags::model_options() const {
  ModelOptions options = model_;
  for (AdapterOptions& adapter : options.adapters) adapter.scale *= applies_adapters_ ? 1 : 0;
  KEEL_ASSIGN(options.devices, workers_.resolve(model_.devices));
  return options;
}

Result<Model> EngineFlags::open_model(bool quick_start) const {
  KEEL_ASSIGN(ModelOptions options, model_options());
  options.quick_start = quick_start;
  return source_.open(std::move(options));
}

std::int32_t EngineFlags::longest_prompt(const Model& model) const {
  return length_.value_or(0) > 0 ? *length_ : model.info().context_length;
}

Status EngineFlags::check_prompt(const Model& model, std::size_t tokens) const {
  if (tokens == 0)
    return {StatusCode::kOutOfRange, "the prompt is empty, and the model needs at least one token"};
  const std::int32_t length = longest_prompt(model);
  if (tokens <= static_cast<std::size_t>(length)) return {};
  return error(StatusCode::kOutOfRange,
               "the prompt has {} tokens, which is longer than the context of {}. Shorten the prompt{}.",
               tokens, length, length < model.info().context_length ? " or raise --ctx-size" : "");
}

ContextOptions EngineFlags::completed(ContextOptions options) const {
  options.pass_tokens = std::min(pass_tokens_, batch_size_.value_or(pass_tokens_));
  options.key_type = key_type_;
  options.value_type = value_type_;
  return options;
}

Result<Context> EngineFlags::create_context(const Model& model, const ContextOptions& options) const {
  return Context::create(model, completed(options), show_byte_progress);
}

Result<Generator> EngineFlags::create_generator(const Model& model, const ContextOptions& options) const {
  return Generator::create(model, completed(options), show_byte_progress);
}

Status EngineFlags::follow_generator(const Model& model, const ContextOptions& options) const {
  KEEL_ASSIGN(const auto decoder,
              engine::Decoder::create(model, completed(options), engine::Paging::kShared, {}));
  return decoder->follow();
}

std::vector<BatchItem> make_batch(std::span<const Token> tokens, std::size_t first_with_logits) {
  std::vector<BatchItem> batch;
  batch.reserve(tokens.size());
  for (const Token token : tokens) batch.push_back({token, 0, batch.size() >= first_with_logits});
  return batch;
}

}  // namespace keel::cli
