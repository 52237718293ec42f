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

bool ends_inside_character(const Model& model, std::span<const Token> tokens) {
  constexpr std::size_t kLongestStart = 3;
  text::Utf8Stream stream;
  for (const Token token : tokens.last(std::min(tokens.size(), kLongestStart)))
    stream.push(model.piece(token));
  return !stream.finish().empty();
}

ScoredToken score(std::span<const float> logits, Token chosen, std::int32_t wanted) {
  const auto alternatives = static_cast<std::size_t>(std::max(wanted, 0));
  const double top = std::ranges::max(logits);
  double total = 0;
  for (const float logit : logits) total += std::exp(static_cast<float>(logit - top));
  const auto logprob = [&, log_total = top + std::log(total)](Token token) {
    return static_cast<float>(
        std::max<double>(logits[token] - log_total, std::numeric_limits<float>::lowest()));
  };
  std::vector<Logprob> best;
  for (Token token = 0; alternatives > 0 && token < std::ssize(logits); ++token) {
    if (best.size() == alternatives && logits[token] <= logits[best.back().token]) continue;
    if (best.size() == alternatives) best.pop_back();
    const auto is_worse = [&](const Logprob& other) { return logits[other.token] < logits[token]; };
    best.insert(std::ranges::find_if(best, is_worse), {token, logprob(token)});
  }
  return {{chosen, logprob(chosen)}, std::move(best)};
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

bool is_constrained(const GenerationRequest& request) {
  return request.grammar && grammar::Rules::of(*request.grammar).constrains;
}

Task::Task(const GenerationRequest& request, Sampler sampler, AnswerText text)
    : tokens_(request.prompt),
      sampler_(std::move(sampler)),
      text_(std::move(text)),
      max_tokens_(request.max_tokens),
      logprobs_(request.logprobs),
      reasoning_budget_(request.reasoning_budget),
      scores_prompt_(request.scores_prompt) {}

Result<Task> Task::create(const Model& model, const GenerationRequest& request, const TokenIndex* index) {
  SamplerOptions sampling = request.sampling;
  const std::vector<LogitBias>& suppressed = model.info().sampling.logit_bias;
  sampling.logit_bias.insert(sampling.logit_bias.end(), suppressed.begin(), suppressed.end());
  KEEL_ASSIGN(Sampler sampler, Sampler::create(sampling));
  if (request.penalizes_prompt) KEEL_TRY(sampler.accept(request.prompt));
  if (request.openai_penalties) KEEL_TRY(sampler.start_answer());
  KEEL_ASSIGN(AnswerText text, AnswerText::create(model, request));
  Task task(request, std::move(sampler), std::move(text));
  if (is_constrained(request)) {
    KEEL_ASSIGN(task.constraint_, Constraint::create(model, *index, *request.grammar));
  }
  if (request.grammar && request.reasoning_budget >= 0) {
    const grammar::Rules& rules = grammar::Rules::of(*request.grammar);
    KEEL_ASSIGN(task.reasoning_end_, model.tokenize(rules.reasoning_end, {.add_special = false}));
    KEEL_ASSIGN(task.content_start_, model.tokenize(rules.content_start, {.add_special = false}));
  }
  return task;
}

void Task::start_mask() noexcept {
  if (!constraint_ || mask_.valid() || has_chosen() || constraint_->knows_allowed()) return;
  // If the thread cannot be started, `draw` finds the mask itself.
  static_cast<void>(guarded([&] {
    mask_ = std::async(
        [constraint = constraint_.get()] { return guarded([&] { return constraint->allowed().status(); }); });
    return Status();
  }));
}

bool Task::has_mask(std::chrono::milliseconds timeout) {
  return !mask_.valid() || mask_.wait_for(timeout) != std::future_status::timeout;
}

Status Task::draw_constrained(std::span<const float> logits) {
  KEEL_ASSIGN(std::span<const std::uint8_t> allowed, constraint_->allowed());
  while (constraint_->has_detour()) {
    KEEL_ASSIGN(const Token free, sampler_.sample(logits));
    if (allowed[free] != 0) {
      choice_.token = free;
      return {};
    }
    KEEL_TRY(constraint_->take_detour());
    KEEL_TRY(text_.take_detour(choice_));
    if (constraint_->is_over()) {
      choice_.finish = Finish::kEndToken;
      return {};
    }
    KEEL_ASSIGN(allowed, constraint_->allowed());
  }
  std::vector<std::uint8_t> fewer;
  for (;;) {
    KEEL_ASSIGN(choice_.token, sampler_.sample(logits, fewer.empty() ? allowed : fewer));
    if (!constraint_->repeats_item(choice_.token)) return {};
    if (fewer.empty()) fewer.assign(allowed.begin(), allowed.end());
    fewer[choice_.token] = 0;
    if (std::ranges::find(fewer, 1) == fewer.end())
      return {
          StatusCode::kOutOfRange,
          "the model has repeated an item that the schema wants to be unique, and cannot change it any more"};
  }
}

Status Task::draw(const Model& model, std::span<const float> logits) {
  if (mask_.valid()) KEEL_TRY(mask_.get());
  if (forced_.empty() && reasoning_budget_ == 0 && text_.is_reasoning() &&
      !ends_inside_character(model, tokens_)) {
    forced_.assign(reasoning_end_.rbegin(), reasoning_end_.rend());
    // A model that starts to reason again must then answer.
    reasoning_end_.insert(reasoning_end_.end(), content_start_.begin(), content_start_.end());
    content_start_.clear();
  }
  if (!forced_.empty()) {
    choice_.token = forced_.back();
    forced_.pop_back();
  } else if (constraint_) {
    KEEL_TRY(draw_constrained(logits));
  } else {
    KEEL_ASSIGN(choice_.token, sampler_.sample(logits));
  }
  if (logprobs_ < 0 || choice_.token < 0) return {};
  ScoredToken scored = score(logits, choice_.token, logprobs_);
  choice_.logprob = scored.chosen.value;
  choice_.alternatives = std::move(scored.alternatives);
  return {};
}

void Task::take_logits(const Model& model, std::int32_t position, std::span<const float> logits) noexcept {
  constexpr std::chrono::milliseconds kPatience{1};
  if (has_chosen() || position != first_needed()) return;
  choice_.failure = guarded([&]() -> Status {
    if (position + 1 < std::ssize(tokens_)) {
      prompt_logprobs_.push_back(score(logits, tokens_[position + 1], logprobs_));
      return {};
    }
    held_logits_.clear();
    if (has_mask(kPatience)) return draw(model, logits);
    held_logits_.assign(logits.begin(), logits.end());
    return {};
  });
}

void Task::retry(const Model& model, std::chrono::milliseconds timeout) noexcept {
  if (!has_mask(timeout)) return;
  choice_.failure = guarded([&] { return draw(model, held_logits_); });
  held_logits_.clear();
}

Status Task::append(const Model& model, Generated& result) {
  tokens_.push_back(result.token);
  ++generated_;
  KEEL_TRY(sampler_.accept(result.token));
  const bool is_end = std::ranges::count(model.info().end_tokens, result.token) > 0;
  if (constraint_ && !is_end) KEEL_TRY(constraint_->accept(result.token));
  if (is_end || (constraint_ && constraint_->is_over())) result.finish = Finish::kEndToken;
  if (reasoning_budget_ > 0 && text_.is_reasoning()) --reasoning_budget_;
  return text_.add(model, result.token, result);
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
  result.reasoning_count = text_.reasoning_count();
  result.prompt_logprobs = std::exchange(prompt_logprobs_, {});
  return result;
}

}  // namespace keel::engine
