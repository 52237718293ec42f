#include "cli/flags/model_flags.h"

#include <algorithm>

#include "base/errors.h"
#include "cli/flags/values.h"
#include "cli/job.h"
#include "cli/output/console.h"
#include "hub/names.h"
#include "keel/engine/fetch.h"
#include "models/open.h"
#include "os/process.h"
#include "runtime/replicated_context.h"

namespace keel::cli {
namespace {

Status set_variable(const char* name, std::string_view value) {
  return set_environment(name, std::string(value)) ? Status() : Status(StatusCode::kOutOfMemory, {});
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
      KEEL_ASSIGN(*this, parse(text, hub));
      return {};
    };
  };
  line.add_value("-m,--model", "PATH", "A GGUF file (any shard) or a Hugging Face folder", setter(false));
  line.add_value("-hf,-hfr,--hf-repo", "NAME", "OWNER/NAME[:QUANT] on the hub; downloaded once",
                 setter(true));
  add_hub_options(line);
}

Result<std::string> ModelSource::local_path() const {
  return on_hub ? fetch_model(name, show_byte_progress) : name;
}

Result<formats::ModelFile> ModelSource::open_file() const {
  KEEL_ASSIGN(const std::string path, local_path());
  return models::open_model(path);
}

Result<Model> ModelSource::open(const ModelOptions& options) const {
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

void EngineFlags::declare(CommandLine& line, std::string length_help) {
  source_.declare(line);
  add_device_options(line, model_, workers_);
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

Result<Model> EngineFlags::open_model() const {
  ModelOptions options = model_;
  KEEL_ASSIGN(options.devices, workers_.resolve(model_.devices));
  return source_.open(options);
}

Status EngineFlags::check_prompt(const Model& model, std::size_t tokens) const {
  if (tokens == 0)
    return {StatusCode::kOutOfRange, "the prompt is empty, and the model needs at least one token"};
  const std::int32_t length = length_.value_or(0) > 0 ? *length_ : model.info().context_length;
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
  KEEL_ASSIGN(const auto context, engine::ReplicatedContext::create(model, completed(options), {}));
  return context->replay_broadcasts();
}

std::vector<BatchItem> make_batch(std::span<const Token> tokens, std::size_t first_with_logits) {
  std::vector<BatchItem> batch;
  batch.reserve(tokens.size());
  for (const Token token : tokens) batch.push_back({token, 0, batch.size() >= first_with_logits});
  return batch;
}

}  // namespace keel::cli
