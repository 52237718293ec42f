#include "scheduler/task.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "runtime/model_state.h"

namespace keel::engine {
namespace {

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 1024;
constexpr std::size_t kMaxForkPoints = 64;
constexpr std::int32_t kMaxAlternatives = 100;

Status check_stops(std::span<const std::string> stops) {
  if (stops.size() > kMaxStops)
    return error(kInvalid, "there may be {} stop texts, not {}", kMaxStops, stops.size());
  for (const std::string& stop : stops) {
    if (stop.empty() || stop.size() > kMaxStopBytes || text::valid_utf8_prefix(stop) < stop.size())
      return error(kInvalid, "a stop text must be 1 to {} bytes of UTF-8, and '{}' is not", kMaxStopBytes,
                   printable(stop));
  }
  return {};
}

void add_logprobs(std::span<const float> logits, std::size_t alternatives, Generated& choice) {
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(static_cast<float>(logit - top));
  const auto logprob = [&, log_total = top + std::log(total)](Token token) {
    return static_cast<float>(
        std::max<double>(logits[token] - log_total, std::numeric_limits<float>::lowest()));
  };
  choice.logprob = logprob(choice.token);
  std::vector<Logprob>& best = choice.alternatives;
  for (Token token = 0; alternatives > 0 && token < std::ssize(logits); ++token) {
    if (best.size() == alternatives && logits[token] <= logits[best.back().token]) continue;
    if (best.size() == alternatives) best.pop_back();
    const auto is_worse = [&](const Logprob& other) { return logits[other.token] < logits[token]; };
    best.insert(std::ranges::find_if(best, is_worse), {token, logprob(token)});
  }
}

}  // namespace

Status check_request(const Model& model, const GenerationRequest& request, std::int32_t length) {
  const ModelState& state = ModelState::of(model);
  if (request.prompt.empty())
    return {kInvalid, "the prompt is empty, and the model needs at least one token"};
  if (std::ssize(request.prompt) > length) {
    return error(StatusCode::kOutOfRange,
                 "the prompt has {} tokens, which is longer than the context of {}. Shorten it, or use a "
                 "longer context.",
                 request.prompt.size(), length)
        .with_cause(Cause::kPromptTooLong);
  }
  for (const Token token : request.prompt) KEEL_TRY(state.check_token(token));
  for (const LogitBias& bias : request.sampling.logit_bias) KEEL_TRY(state.check_token(bias.token));
  if (request.logprobs > kMaxAlternatives)
    return error(kInvalid, "logprobs may be at most {}, not {}", kMaxAlternatives, request.logprobs);
  if (request.fork_points.size() > kMaxForkPoints)
    return error(kInvalid, "there may be {} fork points, not {}", kMaxForkPoints, request.fork_points.size());
  if (request.grammar) KEEL_TRY(state.tokenizer.status());
  KEEL_TRY(request.sampling.validate());
  return check_stops(request.stop);
}

Task::Task(const GenerationRequest& request, Sampler sampler, const SortedTokens* sorted)
    : tokens_(request.prompt),
      sampler_(std::move(sampler)),
      text_(request),
      constraint_(request.grammar),
      sorted_(sorted),
      max_tokens_(request.max_tokens),
      logprobs_(request.logprobs) {}

Result<Task> Task::create(const Model& model, const GenerationRequest& request, const SortedTokens* sorted) {
  SamplerOptions sampling = request.sampling;
  const std::vector<LogitBias>& suppressed = model.info().sampling.logit_bias;
  sampling.logit_bias.insert(sampling.logit_bias.end(), suppressed.begin(), suppressed.end());
  KEEL_ASSIGN(Sampler sampler, Sampler::create(sampling));
  if (request.penalizes_prompt) KEEL_TRY(sampler.accept(request.prompt));
  if (request.openai_penalties) KEEL_TRY(sampler.start_answer());
  return Task(request, std::move(sampler), sorted);
}

Status Task::draw(const Model& model, std::span<const float> logits) {
  std::span<const std::uint8_t> allowed;
  if (constraint_) {
    KEEL_ASSIGN(allowed, constraint_->allowed(model, *sorted_));
  }
  KEEL_ASSIGN(choice_.token, sampler_.sample(logits, allowed));
  if (logprobs_ >= 0) add_logprobs(logits, static_cast<std::size_t>(logprobs_), choice_);
  return {};
}

void Task::choose(const Model& model, std::span<const float> logits) noexcept {
  if (!has_chosen()) choice_.failure = guarded([&] { return draw(model, logits); });
}

Status Task::append(const Model& model, Generated& result) {
  tokens_.push_back(result.token);
  ++generated_;
  KEEL_TRY(sampler_.accept(result.token));
  const bool is_end = std::ranges::count(model.info().end_tokens, result.token) > 0;
  const bool was_free = !constraint_ || constraint_->is_free();
  if (constraint_ && !is_end) KEEL_TRY(constraint_->accept(model, result.token));
  const bool may_stop = was_free && (!constraint_ || constraint_->is_free());
  if (is_end || (constraint_ && constraint_->is_over())) result.finish = Finish::kEndToken;
  if (text_.add(model, result.token, result, may_stop)) result.finish = Finish::kStopText;
  return {};
}

Generated Task::advance(const Model& model, bool uses_choice, std::int32_t length) noexcept {
  Generated result = uses_choice && max_tokens_ != 0 ? std::exchange(choice_, {}) : Generated();
  const Status outcome = guarded([&]() -> Status {
    KEEL_TRY(result.failure);
    if (result.token >= 0) KEEL_TRY(append(model, result));
    if (result.finish == Finish::kNotYet && generated_ == max_tokens_) result.finish = Finish::kMaxTokens;
    if (result.finish == Finish::kNotYet && std::ssize(tokens_) > length)
      result.finish = Finish::kContextFull;
    if (result.finish != Finish::kNotYet && result.finish != Finish::kStopText) text_.finish(result);
    return {};
  });
  if (!outcome.ok()) result = {.finish = Finish::kFailed, .failure = outcome};
  result.token_count = generated_;
  return result;
}

}  // namespace keel::engine
