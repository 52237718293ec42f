#include "keel/engine/generator.h"

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "engine/answer_text.h"
#include "engine/model_state.h"

namespace keel {
namespace {

constexpr std::size_t kMaxStops = 64;
constexpr std::size_t kMaxStopBytes = 1024;
/// A shorter start is not worth overwriting another conversation for.
constexpr std::size_t kPrefixWorthKeeping = 32;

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

}  // namespace

class Generator::Scheduler {
 public:
  Scheduler(Model model, Context context)
      : model_(std::move(model)), context_(std::move(context)), seats_(context_.options().sequences) {}

  const ContextOptions& options() const { return context_.options(); }
  std::size_t pending() const { return running_.size() + waiting_.size(); }

  Result<std::uint64_t> add(const GenerationRequest& request) {
    KEEL_TRY(check(request));
    KEEL_ASSIGN(Sampler sampler, Sampler::create(request.sampling));
    KEEL_TRY(sampler.accept(request.prompt));
    waiting_.push_back({last_number_ + 1,
                        request.prompt,
                        std::move(sampler),
                        {request.stop, request.show_special},
                        request.max_tokens});
    return ++last_number_;
  }

  void cancel(std::uint64_t number) {
    waiting_.remove_if([&](const Task& task) { return task.number == number; });
    for (Task& task : running_) task.has_ended = task.has_ended || task.number == number;
    release_ended();
  }

  Result<std::span<const Generated>> step(const ProgressCallback& progress) {
    results_.clear();
    KEEL_TRY(admit());
    fill_batch();
    const auto sample = [this](std::size_t item, std::span<const float> logits) {
      return choose(*seats_[batch_[item].sequence].task, logits);
    };
    KEEL_TRY(context_.decode(batch_, sample, progress));
    KEEL_TRY(agree_on_tokens());
    for (Task& task : running_) KEEL_TRY(advance(task));
    release_ended();
    return std::span<const Generated>(results_);
  }

 private:
  struct Task {
    std::uint64_t number;
    std::vector<Token> tokens;  ///< The prompt, and what has been generated.
    Sampler sampler;
    engine::AnswerText text;
    std::int32_t max_tokens;
    std::int32_t sequence = 0;
    std::int32_t reused = 0;
    std::int32_t generated = 0;
    Token chosen = -1;  ///< Outlasts a failed step, so that a seed gives the same tokens.
    bool has_ended = false;
  };

  /// A sequence of the context.
  struct Seat {
    Task* task = nullptr;
    std::vector<Token> cached;  ///< While it is free.
    std::uint64_t last_user = 0;
  };

  Status check(const GenerationRequest& request) const {
    const engine::ModelState& state = engine::ModelState::of(model_);
    if (request.prompt.empty())
      return {kInvalid, "the prompt is empty, and the model needs at least one token"};
    if (std::ssize(request.prompt) > options().length) {
      return error(StatusCode::kOutOfRange,
                   "the prompt has {} tokens, which is longer than the context of {}. Shorten it, or use a "
                   "longer context.",
                   request.prompt.size(), options().length);
    }
    for (const Token token : request.prompt) KEEL_TRY(state.check_token(token));
    for (const LogitBias& bias : request.sampling.logit_bias) KEEL_TRY(state.check_token(bias.token));
    return check_stops(request.stop);
  }

  /// The free seat that has most of the prompt, or else the one that has been free longest; and how much it
  /// has.
  std::pair<Seat*, std::size_t> choose_seat(std::span<const Token> prompt) {
    const auto shared = [&](const Seat& seat) -> std::size_t {
      return std::ranges::mismatch(seat.cached, prompt.first(prompt.size() - 1)).in1 - seat.cached.begin();
    };
    Seat* best = &*std::ranges::find(seats_, nullptr, &Seat::task);
    std::size_t most = 0;
    for (Seat& seat : seats_) {
      if (seat.task != nullptr) continue;
      std::size_t count = shared(seat);
      if (count < kPrefixWorthKeeping && 2 * count < seat.cached.size()) count = 0;
      if (count > most || (count == most && seat.last_user < best->last_user)) best = &seat;
      most = std::max(most, count);
    }
    return {best, shared(*best)};
  }

  Status admit() {
    while (!waiting_.empty() && running_.size() < seats_.size()) {
      Task& task = waiting_.front();
      const auto [seat, shared] = choose_seat(task.tokens);
      task.sequence = static_cast<std::int32_t>(seat - seats_.data());
      task.reused = static_cast<std::int32_t>(shared);
      KEEL_TRY(context_.truncate(task.sequence, task.reused));
      *seat = {&task, {}, task.number};
      running_.splice(running_.end(), waiting_, waiting_.begin());
    }
    return {};
  }

  /// A context can shrink when it recovers from a lost device.
  bool fits(const Task& task) const { return std::ssize(task.tokens) <= options().length; }

  /// A token for each task that is generating, and then the oldest prompts, as far as one pass holds them.
  void fill_batch() {
    batch_.clear();
    for (const Task& task : running_) {
      if (task.generated > 0 && fits(task)) batch_.push_back({task.tokens.back(), task.sequence, true});
    }
    // With one sequence nobody can be kept waiting, and several passes at once keep several devices busy.
    const std::int64_t pass = seats_.size() == 1 ? options().length : options().pass_tokens;
    std::int64_t room = std::max(pass - std::ssize(batch_), (pass + 3) / 4);
    for (const Task& task : running_) {
      if (task.generated > 0 || !fits(task)) continue;
      for (std::int64_t at = context_.size(task.sequence); at < std::ssize(task.tokens) && room > 0;
           ++at, --room)
        batch_.push_back({task.tokens[at], task.sequence, at + 1 == std::ssize(task.tokens)});
    }
  }

  static Status choose(Task& task, std::span<const float> logits) {
    if (task.chosen >= 0) return {};
    KEEL_ASSIGN(task.chosen, task.sampler.sample(logits));
    return {};
  }

  /// The ranks of a job have the same logits, but neither the same seeds nor, perhaps, the same exp().
  Status agree_on_tokens() {
    const std::shared_ptr<comm::Job>& job = engine::ModelState::of(model_).job;
    if (!job || running_.empty()) return {};
    agreed_.clear();
    for (const Task& task : running_) agreed_.push_back(task.chosen);
    KEEL_TRY(job->group().broadcast(std::as_writable_bytes(std::span(agreed_)), 0));
    for (std::size_t i = 0; Task & task : running_) task.chosen = agreed_[i++];
    return {};
  }

  Status advance(Task& task) {
    const bool has_token = task.chosen >= 0 && context_.size(task.sequence) == std::ssize(task.tokens);
    if (!has_token && fits(task)) return {};
    Generated& result = results_.emplace_back(Generated{.request = task.number, .reused = task.reused});
    if (has_token && task.max_tokens != 0) {
      result.token = std::exchange(task.chosen, -1);
      task.tokens.push_back(result.token);
      ++task.generated;
      KEEL_TRY(task.sampler.accept(result.token));
      if (task.text.add(model_, result.token, result)) result.finish = Finish::kStopText;
    }
    if (result.finish == Finish::kNotYet) {
      if (!fits(task)) result.finish = Finish::kContextFull;
      if (task.generated == task.max_tokens) result.finish = Finish::kMaxTokens;
      if (std::ranges::count(model_.info().end_tokens, result.token) > 0) result.finish = Finish::kEndToken;
      if (result.finish != Finish::kNotYet) task.text.finish(result);
    }
    result.token_count = task.generated;
    task.has_ended = result.finish != Finish::kNotYet;
    return {};
  }

  void release_ended() {
    for (Task& task : running_) {
      if (!task.has_ended) continue;
      task.tokens.resize(static_cast<std::size_t>(context_.size(task.sequence)));
      seats_[task.sequence] = {nullptr, std::move(task.tokens), task.number};
    }
    running_.remove_if([](const Task& task) { return task.has_ended; });
  }

  Model model_;
  Context context_;
  std::vector<Seat> seats_;
  std::list<Task> waiting_;
  std::list<Task> running_;  ///< The oldest first.
  std::uint64_t last_number_ = 0;
  std::vector<BatchItem> batch_;
  std::vector<Token> agreed_;
  std::vector<Generated> results_;
};

Generator::Generator(std::unique_ptr<Scheduler> scheduler) noexcept : scheduler_(std::move(scheduler)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

Result<Generator> Generator::create(const Model& model, const ContextOptions& options,
                                    const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Generator> {
    ContextOptions sized = options;
    sized.pass_logits = std::min(options.pass_logits, std::max(options.sequences, 1));
    KEEL_ASSIGN(Context context, Context::create(model, sized, progress));
    return Generator(std::make_unique<Scheduler>(model, std::move(context)));
  });
}

const ContextOptions& Generator::options() const noexcept { return scheduler_->options(); }
std::size_t Generator::pending() const noexcept { return scheduler_->pending(); }
void Generator::cancel(std::uint64_t request) noexcept { scheduler_->cancel(request); }

Result<std::uint64_t> Generator::add(const GenerationRequest& request) noexcept {
  return guarded([&] { return scheduler_->add(request); });
}

Result<std::span<const Generated>> Generator::step(const ProgressCallback& progress) noexcept {
  return guarded([&] { return scheduler_->step(progress); });
}

}  // namespace keel
