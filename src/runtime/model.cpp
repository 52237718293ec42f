#include "keel/engine/model.h"

#include <algorithm>
#include <limits>

#include "base/errors.h"
#include "convert/convert.h"
#include "models/open.h"
#include "models/vocabulary.h"
#include "runtime/model_state.h"
#include "runtime/sampling_defaults.h"

namespace keel {
namespace {

std::int32_t clamp_to_int32(std::int64_t value) {
  using Limits = std::numeric_limits<std::int32_t>;
  return static_cast<std::int32_t>(std::clamp<std::int64_t>(value, Limits::min(), Limits::max()));
}

ModelInfo describe(const models::Model& model, const Result<text::Tokenizer>& tokenizer,
                   SamplerOptions sampling, const engine::Placement& placement) {
  const models::ModelSpec& sizes = model.spec();
  ModelInfo info{.architecture = sizes.architecture,
                 .file_type = models::file_type_name(model.file()),
                 .parameter_count = model.parameter_count(),
                 .weight_bytes = model.weight_bytes(),
                 .vocab_size = clamp_to_int32(sizes.vocab_size),
                 .context_length = clamp_to_int32(sizes.context_length),
                 .sampling = std::move(sampling)};
  const engine::DeviceList& list = placement.list();
  for (const Device& device : std::span(list.devices).first(list.listed))
    info.devices.push_back(device.info());
  for (const models::Adapter& adapter : model.adapters())
    info.adapters.push_back({adapter.path, adapter.scale});
  if (sizes.embedding) info.task = sizes.embedding->reranks ? ModelTask::kRerank : ModelTask::kEmbed;
  if (!tokenizer.ok()) return info;
  if (tokenizer->adds_bos() && tokenizer->bos() != text::kNoToken) info.first_token = tokenizer->bos();
  for (const Token token : tokenizer->end_tokens()) {
    if (token < info.vocab_size) info.end_tokens.push_back(token);
  }
  return info;
}

bool has_tokenizer(const formats::Metadata& metadata) {
  const Result<std::string_view> kind = metadata.string("tokenizer.ggml.model", "none");
  return !kind.ok() || (*kind != "none" && *kind != "no_vocab");
}

}  // namespace

engine::ModelState::ModelState(models::Model checked, Result<text::Tokenizer> loaded, SamplerOptions sampling,
                               Placement opened)
    : model(std::move(checked)),
      tokenizer(std::move(loaded)),
      info(describe(model, tokenizer, std::move(sampling), opened)),
      job(opened.list().job),
      placement(std::move(opened)) {}

Result<Model> engine::ModelState::open(const std::string& path, DeviceList devices,
                                       const ModelOptions& options) {
  KEEL_ASSIGN(Placement placement, Placement::create(std::move(devices), options));
  KEEL_ASSIGN(formats::ModelFile file, models::open_model(path, options.metadata));
  KEEL_ASSIGN(models::Model model, models::Model::create(std::move(file)));
  KEEL_TRY(model.add_adapters(options.adapters));

  Result<text::Tokenizer> tokenizer = models::load_tokenizer(model.file().metadata());
  if (!tokenizer.ok()) {
    tokenizer = tokenizer.status().within(path);
    if (has_tokenizer(model.file().metadata())) return tokenizer.status();
  }
  Result<SamplerOptions> sampling = sampling_defaults(model.file().metadata(), model.spec().vocab_size);
  KEEL_TRY(sampling.status().within(path));
  return Model(std::make_shared<ModelState>(std::move(model), std::move(tokenizer), *std::move(sampling),
                                            std::move(placement)));
}

Model engine::ModelState::wrap(models::Model model, Placement placement) {
  return Model(std::make_shared<ModelState>(std::move(model),
                                            Status(StatusCode::kUnsupported, "the model has no tokenizer"),
                                            SamplerOptions(), std::move(placement)));
}

Result<Model> Model::open(const std::string& path, const ModelOptions& options) noexcept {
  return guarded([&]() -> Result<Model> {
    KEEL_ASSIGN(engine::DeviceList devices, engine::DeviceList::open(options));
    return engine::ModelState::open(path, std::move(devices), options);
  });
}

const ModelInfo& Model::info() const noexcept { return state_->info; }

Result<std::vector<Token>> Model::tokenize(std::string_view text,
                                           const TokenizeOptions& options) const noexcept {
  KEEL_TRY(state_->tokenizer.status());
  return guarded([&] {
    return state_->tokenizer->encode(
        text, {.add_bos = options.add_special,
               .add_eos = options.add_special,
               .parse_special = options.parse_special,
               .context_length = static_cast<std::size_t>(std::max(options.context_length, 0))});
  });
}

Result<std::string> Model::detokenize(std::span<const Token> tokens, bool show_special) const noexcept {
  KEEL_TRY(state_->tokenizer.status());
  for (const Token token : tokens) KEEL_TRY(state_->check_token(token));
  return guarded([&]() -> Result<std::string> { return state_->tokenizer->decode(tokens, show_special); });
}

std::string_view Model::piece(Token token, bool show_special) const noexcept {
  return state_->tokenizer.ok() ? state_->tokenizer->piece(token, show_special) : std::string_view();
}

Status engine::ModelState::check_token(Token token) const noexcept {
  if (token >= 0 && token < info.vocab_size) return {};
  return error(StatusCode::kOutOfRange, "token id {} is out of range: the model's vocabulary has ids 0 to {}",
               token, info.vocab_size - 1);
}

}  // namespace keel
