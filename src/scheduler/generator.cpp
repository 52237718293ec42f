#include "keel/engine/generator.h"

#include <algorithm>
#include <list>

#include "base/errors.h"
#include "runtime/led_context.h"
#include "scheduler/task.h"

namespace keel {
namespace {

/// Fewer tokens are not worth a copy, or a wait.
constexpr std::int32_t kWorthReusing = 32;

std::int32_t common_length(std::span<const Token> a, std::span<const Token> b) {
  return static_cast<std::int32_t>(std::ranges::mismatch(a, b).in1 - a.begin());
}

}  // namespace

class Generator::Scheduler {
 public:
  Scheduler(Model model, std::unique_ptr<engine::LedContext> context)
      : model_(std::move(model)), context_(std::move(context)), seats_(options().sequences) {}

  const ContextOptions& options() const { return context_->options(); }
  std::size_t pending() const { return running_.size() + waiting_.size(); }

  Result<std::uint64_t> add(const GenerationRequest& request) {
    KEEL_TRY(engine::check_request(model_, request, options().length));
    if (request.grammar && !sorted_tokens_) sorted_tokens_ = std::make_unique<engine::SortedTokens>(model_);
    KEEL_ASSIGN(engine::Task task, engine::Task::create(last_number_ + 1, request, sorted_tokens_.get()));
    waiting_.push_back({std::move(task)});
    return ++last_number_;
  }

  void cancel(std::uint64_t number) {
    for (Generated& result : results_) result.request = result.request == number ? 0 : result.request;
    waiting_.remove_if([&](const Guest& guest) { return guest.task.number() == number; });
    for (Guest& guest : running_) guest.has_ended = guest.task.number() == number;
    release_ended();
  }

  Result<std::span<const Generated>> step(const ProgressCallback& progress) {
    results_.clear();
    KEEL_TRY(admit());
    results_.reserve(running_.size());
    KEEL_TRY(fill_batch());
    const auto choose = [this](std::size_t item, std::span<const float> logits) {
      seats_[batch_[item].sequence].guest->task.choose(model_, logits);
      return Status();
    };
    KEEL_TRY(context_->decode(batch_, choose, progress));
    for (Guest& guest : running_) {
      const bool has_token = guest.task.has_chosen() && unread(guest) == 0;
      if (!has_token && fits(guest)) continue;
      Generated& result = results_.emplace_back(guest.task.advance(model_, has_token, options().length));
      result.reused = guest.reused.value_or(0);
      guest.has_ended = result.finish != Finish::kNotYet;
    }
    release_ended();
    return std::span<const Generated>(results_);
  }

 private:
  struct Guest {
    engine::Task task;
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
  struct Seat {
    Guest* guest = nullptr;
    // Of the last guest:
    std::vector<Token> tokens;
    std::int32_t prompt_size = 0;
    std::uint64_t left_at = 0;
  };

  std::int64_t unread(const Guest& guest) const {
    return std::ssize(guest.task.tokens()) - context_->size(guest.sequence);
  }
  /// A context can shrink when it recovers from a lost device.
  bool fits(const Guest& guest) const { return std::ssize(guest.task.tokens()) <= options().length; }

  /// How much of the guest's prompt a sequence has.
  std::int32_t cached_in(std::int32_t sequence, const Guest& guest) const {
    const Seat& seat = seats_[sequence];
    return std::min(
        context_->size(sequence),
        common_length(seat.guest != nullptr ? seat.guest->task.tokens() : seat.tokens, guest.reusable()));
  }

  /// The free seat whose conversation this prompt continues, or else the one that has been free longest.
  std::int32_t choose_seat(const Guest& guest) const {
    std::int32_t best = -1;
    std::int32_t most = 0;
    for (std::int32_t sequence = 0; sequence < std::ssize(seats_); ++sequence) {
      const Seat& seat = seats_[sequence];
      if (seat.guest != nullptr) continue;
      std::int32_t kept = cached_in(sequence, guest);
      if (seat.prompt_size - kept > std::min(kept, kWorthReusing)) kept = 0;
      if (best < 0 || kept > most || (kept == most && seat.left_at < seats_[best].left_at)) best = sequence;
      most = std::max(most, kept);
    }
    return best;
  }

  Status admit() {
    while (!waiting_.empty() && running_.size() < seats_.size()) {
      Guest& guest = waiting_.front();
      guest.sequence = choose_seat(guest);
      KEEL_TRY(context_->truncate(guest.sequence, cached_in(guest.sequence, guest)));
      seats_[guest.sequence] = {&guest};
      running_.splice(running_.end(), waiting_, waiting_.begin());
    }
    return {};
  }

  /// Copies the longest start of its prompt that another sequence has, unless an older guest is about to
  /// compute a longer one.
  Status try_to_start(Guest& guest) {
    std::int32_t source = guest.sequence;
    std::int32_t most = 0;
    for (std::int32_t sequence = 0; sequence < std::ssize(seats_); ++sequence) {
      if (const std::int32_t count = cached_in(sequence, guest); count > most)
        std::tie(source, most) = std::pair(sequence, count);
    }
    for (auto older = running_.begin(); &*older != &guest; ++older) {
      if (fits(*older) && common_length(older->task.tokens(), guest.reusable()) >= most + kWorthReusing)
        return {};
    }
    if (most >= context_->size(guest.sequence) + kWorthReusing)
      KEEL_TRY(context_->copy(source, guest.sequence, most));
    guest.reused = context_->size(guest.sequence);
    return {};
  }

  std::int64_t room_for_prompts() const {
    // With one sequence nobody can be kept waiting, and several passes at once keep several devices busy.
    if (seats_.size() == 1 && !context_->is_in_job()) return options().length;
    return batch_.empty() ? options().pass_tokens : (options().pass_tokens + 3) / 4;
  }

  /// A token for each guest that is generating, and parts of prompts. Short prompts go first, but the oldest
  /// always gets on.
  Status fill_batch() {
    batch_.clear();
    readers_.clear();
    for (Guest& guest : running_) {
      if (!fits(guest)) continue;
      if (!guest.reused) KEEL_TRY(try_to_start(guest));
      guest.quota = 0;
      if (guest.task.generated() > 0) {
        batch_.push_back({guest.task.tokens().back(), guest.sequence, true});
      } else if (guest.reused) {
        readers_.push_back(&guest);
      }
    }
    if (readers_.empty()) return {};
    std::int64_t room = room_for_prompts();
    const auto grant = [&](Guest& guest, std::int64_t most) {
      const std::int64_t more = std::min(most, unread(guest) - guest.quota);
      guest.quota += more;
      room -= more;
    };
    grant(*readers_.front(), (room + 3) / 4);
    std::ranges::sort(readers_, {},
                      [&](const Guest* guest) { return std::pair(unread(*guest), guest->task.number()); });
    for (Guest* guest : readers_) {
      grant(*guest, room);
      const std::vector<Token>& tokens = guest->task.tokens();
      for (std::int64_t at = context_->size(guest->sequence), end = at + guest->quota; at < end; ++at)
        batch_.push_back({tokens[at], guest->sequence, at + 1 == std::ssize(tokens)});
    }
    return {};
  }

  void release_ended() {
    for (Guest& guest : running_) {
      if (!guest.has_ended) continue;
      const auto prompt_size = static_cast<std::int32_t>(guest.task.tokens().size()) - guest.task.generated();
      seats_[guest.sequence] = {nullptr, std::move(guest.task.tokens()), prompt_size, ++departures_};
      context_->mark_spare(guest.sequence);
    }
    running_.remove_if([](const Guest& guest) { return guest.has_ended; });
  }

  Model model_;
  std::unique_ptr<engine::LedContext> context_;
  std::unique_ptr<engine::SortedTokens> sorted_tokens_;  ///< Made for the first grammar.
  std::vector<Seat> seats_;
  std::list<Guest> waiting_;
  std::list<Guest> running_;  ///< The oldest first.
  std::uint64_t last_number_ = 0;
  std::uint64_t departures_ = 0;
  std::vector<Guest*> readers_;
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
    KEEL_ASSIGN(auto context, engine::LedContext::create(model, options, progress));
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
