// Contexts, samplers and generators.

#include <mutex>

#include "capi/calls.h"
#include "capi/chats.h"
#include "capi/model_handle.h"
#include "keel/engine/generator.h"

using namespace keel;
using namespace keel::capi;

// NOLINTBEGIN(readability-identifier-naming): the names are C's.
struct keel_context {
  Context context;
  std::vector<BatchItem> batch{};  ///< Kept, so that a warm decode allocates nothing.
};
struct keel_sampler {
  Sampler sampler;
};
struct keel_generator {
  std::pair<Generator, Model> held;
  std::mutex stepping{};  ///< A step's results last only until the next one.
};
// NOLINTEND(readability-identifier-naming)

namespace {

static_assert(KEEL_FAILED == static_cast<int>(Finish::kFailed));

template <class Decoder>
Result<Decoder> create_decoder(const keel_model* model, const keel_context_options* options) {
  KEEL_TRY(need(model, "the model"));
  KEEL_ASSIGN(const keel_context_options given, read_struct(options));
  ContextOptions settled{.length = given.length};
  if (given.sequences != 0) settled.sequences = given.sequences;
  if (given.pass_tokens != 0) settled.pass_tokens = given.pass_tokens;
  if (given.quantize_cache) settled.key_type = settled.value_type = DType::kQ8_0;
  if (given.cache_bytes != 0) settled.cache_bytes = std::max<std::int64_t>(given.cache_bytes, 0);
  if (given.cache_folder != nullptr) settled.cache_folder = given.cache_folder;
  if (given.speculation != nullptr) settled.speculation.types = given.speculation;
  if (given.draft_model != nullptr) settled.speculation.draft_model = given.draft_model;
  return Decoder::create(model->model, settled, progress_of(&given.progress));
}

Result<SamplerOptions> sampler_options_of(const keel_sampling* sampling, const SamplerOptions& fallback) {
  if (sampling == nullptr) return fallback;
  KEEL_ASSIGN(const keel_sampling given, read_struct(sampling));
  return SamplerOptions{.repeat_last_n = given.repeat_last_n,
                        .repeat_penalty = given.repeat_penalty,
                        .frequency_penalty = given.frequency_penalty,
                        .presence_penalty = given.presence_penalty,
                        .top_k = given.top_k,
                        .top_p = given.top_p,
                        .min_p = given.min_p,
                        .temperature = given.temperature,
                        .seed = given.seed >= 0 ? std::optional<std::uint64_t>(given.seed) : std::nullopt};
}

Result<GenerationRequest> request_of(const keel_request* request, const Model& model) {
  KEEL_TRY(need(request, "the request"));
  KEEL_ASSIGN(const keel_request given, read_struct(request));
  KEEL_ASSIGN(const auto prompt, span_of(given.prompt, given.prompt_count, "the prompt"));
  KEEL_ASSIGN(const auto stops, span_of(given.stop, given.stop_count, "stop"));
  GenerationRequest settled{.prompt = {prompt.begin(), prompt.end()},
                            .max_tokens = given.max_tokens,
                            .show_special = given.show_special};
  KEEL_ASSIGN(settled.sampling, sampler_options_of(given.sampling, model.info().sampling));
  for (const char* stop : stops) {
    KEEL_TRY(need(stop, "a stop text"));
    settled.stop.emplace_back(stop);
  }
  if (given.cache_salt != nullptr) settled.cache_salt = given.cache_salt;
  KEEL_ASSIGN(const auto scales, span_of(given.adapter_scales, given.adapter_scale_count, "adapter_scales"));
  settled.adapter_scales.assign(scales.begin(), scales.end());
  if (given.chat != nullptr) return chat_request_of(given, model, std::move(settled));
  if (given.json_schema != nullptr && given.gbnf != nullptr)
    return Status(StatusCode::kInvalidArgument, "a text can follow a schema or a grammar, but not both");
  if (given.json_schema != nullptr || given.gbnf != nullptr) {
    KEEL_ASSIGN(settled.grammar, given.gbnf != nullptr ? Grammar::from_gbnf(given.gbnf)
                                                       : Grammar::from_json_schema(given.json_schema));
  }
  return settled;
}

}  // namespace

keel_status keel_context_create(const keel_model* model, const keel_context_options* options,
                                keel_context** context) {
  return create(context, [&] { return create_decoder<Context>(model, options); });
}

keel_status keel_context_decode(keel_context* context, const keel_batch_item* batch, size_t count,
                                keel_logits_callback on_logits, void* user, const keel_progress* progress) {
  return call([&] {
    KEEL_TRY(need(context, "the context"));
    KEEL_ASSIGN(const auto items, span_of(batch, count, "the batch"));
    context->batch.clear();
    for (const keel_batch_item& item : items)
      context->batch.push_back({item.token, item.sequence, item.wants_logits});
    const auto forward = [=](std::size_t item, std::span<const float> logits) {
      const bool goes_on = on_logits == nullptr || on_logits(user, item, logits.data(), logits.size());
      return goes_on ? Status() : Status(StatusCode::kCancelled, "decoding was cancelled");
    };
    return context->context.decode(context->batch, forward, progress_of(progress));
  });
}

keel_status keel_context_get_size(const keel_context* context, int32_t sequence, int32_t* size,
                                  int32_t* length) {
  return call([&]() -> Status {
    KEEL_TRY(need(context, "the context"));
    const ContextOptions& options = context->context.options();
    if (sequence < 0 || sequence >= options.sequences)
      return error(StatusCode::kOutOfRange, "there is no sequence {}", sequence);
    if (size != nullptr) *size = context->context.size(sequence);
    if (length != nullptr) *length = options.length;
    return {};
  });
}

keel_status keel_context_truncate(keel_context* context, int32_t sequence, int32_t size) {
  return call([&] {
    KEEL_TRY(need(context, "the context"));
    return context->context.truncate(sequence, size);
  });
}

keel_status keel_context_free(keel_context* context) { return destroy(context, "the context"); }

keel_status keel_model_get_sampling(const keel_model* model, keel_sampling* sampling) {
  return call([&] {
    KEEL_TRY(need(model, "the model"));
    const SamplerOptions& own = model->model.info().sampling;
    return write_struct(sampling, {0, -1, own.temperature, own.top_k, own.top_p, own.min_p, own.repeat_last_n,
                                   own.repeat_penalty, own.frequency_penalty, own.presence_penalty});
  });
}

keel_status keel_sampler_create(const keel_sampling* sampling, keel_sampler** sampler) {
  return create(sampler, [&]() -> Result<Sampler> {
    KEEL_ASSIGN(const SamplerOptions options, sampler_options_of(sampling, {}));
    return Sampler::create(options);
  });
}

keel_status keel_sampler_sample(keel_sampler* sampler, const float* logits, size_t count, keel_token* token) {
  return call([&] {
    KEEL_TRY(need(sampler, "the sampler"));
    KEEL_TRY(need(token, "the place for the token"));
    KEEL_ASSIGN(const auto row, span_of(logits, count, "logits"));
    KEEL_ASSIGN(*token, sampler->sampler.sample(row));
    return sampler->sampler.accept(*token);
  });
}

keel_status keel_sampler_free(keel_sampler* sampler) { return destroy(sampler, "the sampler"); }

keel_status keel_generator_create(const keel_model* model, const keel_context_options* options,
                                  keel_generator** generator) {
  return create(generator, [&]() -> Result<std::pair<Generator, Model>> {
    KEEL_ASSIGN(Generator made, create_decoder<Generator>(model, options));
    return std::pair(std::move(made), model->model);
  });
}

keel_status keel_generator_add(keel_generator* generator, const keel_request* request, uint64_t* number) {
  return call([&]() -> Status {
    KEEL_TRY(need(generator, "the generator"));
    auto& [own, model] = generator->held;
    KEEL_ASSIGN(const GenerationRequest settled, request_of(request, model));
    KEEL_ASSIGN(const std::uint64_t added, own.add(settled));
    if (number != nullptr) *number = added;
    return {};
  });
}

keel_status keel_generator_cancel(keel_generator* generator, uint64_t number) {
  return call([&]() -> Status {
    KEEL_TRY(need(generator, "the generator"));
    generator->held.first.cancel(number);
    return {};
  });
}

keel_status keel_generator_step(keel_generator* generator,
                                void (*take)(void* user, const keel_generated* generated), void* user,
                                const keel_progress* progress, size_t* pending) {
  return call([&]() -> Status {
    KEEL_TRY(need(generator, "the generator"));
    if (take == nullptr) return need(nullptr, "take");
    const std::lock_guard lock(generator->stepping);
    KEEL_ASSIGN(const auto results, generator->held.first.step(progress_of(progress)));
    for (const Generated& result : results) {
      if (result.request == 0) continue;
      std::vector<keel_call_delta> deltas;
      std::vector<const keel_call_delta*> calls;
      deltas.reserve(result.calls.size());
      for (const CallDelta& each : result.calls) {
        deltas.push_back({sizeof(keel_call_delta), each.index, each.id.c_str(), each.name.c_str(),
                          each.arguments.c_str(), each.is_complete});
        calls.push_back(&deltas.back());
      }
      const keel_generated output{
          .size = sizeof output,
          .request = result.request,
          .token = result.token,
          .finish = static_cast<int32_t>(result.finish),
          .text = result.text.c_str(),
          .text_bytes = result.text.size(),
          .reasoning = result.reasoning.c_str(),
          .reasoning_bytes = result.reasoning.size(),
          .status = static_cast<keel_status>(result.failure.code()),
          // NOLINTNEXTLINE(bugprone-suspicious-stringview-data-usage): it ends in zero.
          .message = result.failure.message().data(),
          .calls = calls.data(),
          .call_count = calls.size(),
          .drafted_count = result.drafted_count,
          .accepted_count = result.accepted_count};
      take(user, &output);
    }
    if (pending != nullptr) *pending = generator->held.first.pending();
    return {};
  });
}

keel_status keel_generator_free(keel_generator* generator) { return destroy(generator, "the generator"); }
