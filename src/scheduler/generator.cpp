#include "keel/engine/generator.h"

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "runtime/replicated_context.h"
#include "scheduler/task.h"

namespace keel {
namespace {

/// Fewer tokens are not worth a copy, or a wait.
constexpr std::int32_t kMinReusedTokens = 32;

/// Says whose a cached prompt is. One without a salt is shared with nobody.
using Salt = std::optional<std::string>;

bool may_share(const Salt& a, const Salt& b) { return a && a == b; }

std::int32_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<std::int32_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

class Generator::Scheduler {
 public:
  Scheduler(Model model, std::unique_ptr<engine::ReplicatedContext> context)
      : model_(std::move(model)), context_(std::move(context)), slots_(options().sequences) {}

  const ContextOptions& options() const { return context_->options(); }
  std::size_t pending() const { return running_.size() + waiting_.size(); }

  Result<std::uint64_t> add(const GenerationRequest& given) {
    KEEL_TRY(engine::check_request(model_, given, options().length));
    if (given.grammar && !sorted_tokens_) sorted_tokens_ = std::make_unique<engine::SortedTokens>(model_);
    KEEL_ASSIGN(engine::Task task,
                engine::Task::create(last_number_ + 1, model_, given, sorted_tokens_.get()));
    waiting_.push_back({std::move(task), given.shares_cache ? Salt(given.cache_salt) : std::nullopt});
    return ++last_number_;
  }

  void cancel(std::uint64_t number) {
    for (Generated& result : results_) result.request = result.request == number ? 0 : result.request;
    waiting_.remove_if([&](const Request& request) { return request.task.number() == number; });
    for (Request& request : running_) request.has_ended = request.task.number() == number;
    release_ended();
  }

  Result<std::span<const Generated>> step(const ProgressCallback& progress) {
    results_.clear();
    KEEL_TRY(admit());
    results_.reserve(running_.size());
    KEEL_TRY(fill_batch());
    const auto choose = [this](std::size_t item, std::span<const float> logits) {
      slots_[batch_[item].sequence].request->task.choose(model_, logits);
      return Status();
    };
    KEEL_TRY(context_->decode(batch_, choose, progress));
    for (Request& request : running_) {
      const bool has_token = request.task.has_chosen() && uncomputed(request) == 0;
      if (!has_token && fits(request)) continue;
      Generated& result = results_.emplace_back(request.task.advance(model_, has_token, options().length));
      result.reused = request.reused.value_or(0);
      request.has_ended = result.finish != Finish::kNotYet;
    }
    release_ended();
    return std::span<const Generated>(results_);
  }

 private:
  struct Request {
    engine::Task task;
    Salt salt;
    std::int32_t sequence = 0;
    std::optional<std::int32_t> reused;  ///< Once it has started on its prompt.
    std::int64_t quota = 0;              ///< Tokens of its prompt in this step.
    bool has_ended = false;

    /// The last token must be decoded for its logits.
    std::span<const Token> reusable() const {
      return std::span(task.tokens()).first(task.tokens().size() - 1);
    }
  };

  /// A sequence of the context.
  struct Slot {
    Request* request = nullptr;
    // Of the last request:
    std::vector<Token> tokens;
    Salt salt;
    std::int32_t prompt_size = 0;
    std::uint64_t last_used = 0;
  };

  std::int64_t uncomputed(const Request& request) const {
    return std::ssize(request.task.tokens()) - context_->size(request.sequence);
  }
  /// A context can shrink when it recovers from a lost device.
  bool fits(const Request& request) const { return std::ssize(request.task.tokens()) <= options().length; }

  /// How much of the request's prompt a sequence has.
  std::int32_t cached_in(std::int32_t sequence, const Request& request) const {
    const Slot& slot = slots_[sequence];
    if (!may_share(slot.request != nullptr ? slot.request->salt : slot.salt, request.salt)) return 0;
    return std::min(context_->size(sequence),
                    common_length(slot.request != nullptr ? slot.request->task.tokens() : slot.tokens,
                                  request.reusable()));
  }

  /// The free slot whose conversation this prompt continues, or else the one that has been free longest.
  std::int32_t choose_slot(const Request& request) const {
    std::int32_t best = -1;
    std::int32_t most = 0;
    for (std::int32_t sequence = 0; sequence < std::ssize(slots_); ++sequence) {
      const Slot& slot = slots_[sequence];
      if (slot.request != nullptr) continue;
      std::int32_t kept = cached_in(sequence, request);
      if (slot.prompt_size - kept > std::min(kept, kMinReusedTokens)) kept = 0;
      if (best < 0 || kept > most || (kept == most && slot.last_used < slots_[best].last_used))
        best = sequence;
      most = std::max(most, kept);
    }
    return best;
  }

  Status admit() {
    while (!waiting_.empty() && running_.size() < slots_.size()) {
      Request& request = waiting_.front();
      request.sequence = choose_slot(request);
      KEEL_TRY(context_->truncate(request.sequence, cached_in(request.sequence, request)));
      slots_[request.sequence] = {&request};
      running_.splice(running_.end(), waiting_, waiting_.begin());
    }
    return {};
  }

  /// Copies the longest start of its prompt that another sequence has, unless an older request is about to
  /// compute a longer one.
  Status try_to_start(Request& request) {
    std::int32_t source = request.sequence;
    std::int32_t most = 0;
    for (std::int32_t sequence = 0; sequence < std::ssize(slots_); ++sequence) {
      if (const std::int32_t count = cached_in(sequence, request); count > most)
        std::tie(source, most) = std::pair(sequence, count);
    }
    for (auto older = running_.begin(); &*older != &request; ++older) {
      if (fits(*older) && may_share(older->salt, request.salt) &&
          common_length(older->task.tokens(), request.reusable()) >= most + kMinReusedTokens)
        return {};
    }
    if (most >= context_->size(request.sequence) + kMinReusedTokens)
      KEEL_TRY(context_->copy(source, request.sequence, most));
    request.reused = context_->size(request.sequence);
    return {};
  }

  std::int64_t prefill_budget() const {
    // With one sequence nobody can be kept waiting, and several passes at once keep several devices busy.
    if (slots_.size() == 1 && !context_->is_in_job()) return options().length;
    return batch_.empty() ? options().pass_tokens : (options().pass_tokens + 3) / 4;
  }

  /// A token for each request that is generating, and parts of prompts. Short prompts go first, but the
  /// oldest always gets on.
  Status fill_batch() {
    batch_.clear();
    prefilling_.clear();
    for (Request& request : running_) {
      if (!fits(request)) continue;
      if (!request.reused) KEEL_TRY(try_to_start(request));
      request.quota = 0;
      if (request.task.generated() > 0) {
        batch_.push_back({request.task.tokens().back(), request.sequence, true});
      } else if (request.reused) {
        prefilling_.push_back(&request);
      }
    }
    if (prefilling_.empty()) return {};
    std::int64_t budget = prefill_budget();
    const auto grant = [&](Request& request, std::int64_t most) {
      const std::int64_t more = std::min(most, uncomputed(request) - request.quota);
      request.quota += more;
      budget -= more;
    };
    grant(*prefilling_.front(), (budget + 3) / 4);
    std::ranges::sort(prefilling_, {}, [&](const Request* request) {
      return std::pair(uncomputed(*request), request->task.number());
    });
    for (Request* request : prefilling_) {
      grant(*request, budget);
      const std::vector<Token>& tokens = request->task.tokens();
      for (std::int64_t at = context_->size(request->sequence), end = at + request->quota; at < end; ++at)
        batch_.push_back({tokens[at], request->sequence, at + 1 == std::ssize(tokens)});
    }
    return {};
  }

  void release_ended() {
    for (Request& request : running_) {
      if (!request.has_ended) continue;
      const auto prompt_size =
          static_cast<std::int32_t>(request.task.tokens().size()) - request.task.generated();
      slots_[request.sequence] = {nullptr, std::move(request.task.tokens()), std::move(request.salt),
                                  prompt_size, ++lru_clock_};
      context_->mark_spare(request.sequence);
    }
    running_.remove_if([](const Request& request) { return request.has_ended; });
  }

  Model model_;
  std::unique_ptr<engine::ReplicatedContext> context_;
  std::unique_ptr<engine::SortedTokens> sorted_tokens_;  ///< Made for the first grammar.
  std::vector<Slot> slots_;
  std::list<Request> waiting_;
  std::list<Request> running_;  ///< The oldest first.
  std::uint64_t last_number_ = 0;
  std::uint64_t lru_clock_ = 0;
  std::vector<Request*> prefilling_;
  std::vector<BatchItem> batch_;
  std::vector<Generated> results_;
};

Generator::Generator(std::unique_ptr<Scheduler> scheduler) noexcept : scheduler_(std::move(scheduler)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

Result<Generator> Generator::create(const Model& model, const ContextOptions& options,
                                    const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Generator> {
    KEEL_ASSIGN(auto context, engine::ReplicatedContext::create(model, options, progress));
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
