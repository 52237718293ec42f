// What makes the scheduler safe for many threads. One thread at a time steps it. The others only leave
// requests and cancellations, and pick up outputs, under a lock that is never held during a step.

#include "keel/engine/generator.h"

#include <algorithm>
#include <condition_variable>
#include <map>
#include <mutex>
#include <thread>

#include "scheduler/scheduler.h"

namespace keel {

/// The outputs of one stream. The generator's lock guards it.
struct Stream::Mailbox {
  std::uint64_t first_number = 0;
  std::size_t requests = 0;
  std::size_t unfinished = 0;
  std::vector<Generated> outputs;
  Status failure;
  bool wakes_for_each = false;
  std::condition_variable changed;

  bool is_closed() const { return unfinished == 0 || !failure.ok(); }
};

class Stream::Engine {
 public:
  Engine(Model model, std::unique_ptr<engine::Scheduler> scheduler)
      : model_(std::move(model)),
        scheduler_(std::move(scheduler)),
        options_(scheduler_->decoder().options()),
        statistics_(scheduler_->statistics()) {}

  const ContextOptions& options() const { return options_; }

  GeneratorStatistics statistics() const {
    const std::lock_guard lock(mutex_);
    return statistics_;
  }

  std::size_t pending() const {
    const std::lock_guard lock(mutex_);
    return live_.size();
  }

  /// Returns the first request's number. Without a mailbox, `step` returns the outputs.
  Result<std::uint64_t> add(std::span<const GenerationRequest> given, Mailbox* mailbox) {
    std::list<engine::RequestList> groups(1);
    engine::RequestList& group = groups.front();
    for (const GenerationRequest& each : given) {
      KEEL_TRY(append(each, group));
      // Further answers to a prompt may have to wait for a slot, and then resume where this one began.
      if (&each != &given.back() && each.prompt == (&each + 1)->prompt)
        group.back().checkpoints.add_turn(static_cast<std::int32_t>(each.prompt.size()) - 1);
    }

    const std::lock_guard lock(mutex_);
    const std::uint64_t first = last_number_ + 1;
    std::map<std::uint64_t, Mailbox*> added;
    for (engine::Request& request : group) {
      request.group = request.scope.owner = first;
      request.number = first + added.size();
      added.emplace(request.number, mailbox);
    }
    last_number_ += added.size();
    live_.merge(added);
    if (mailbox != nullptr) mailbox->first_number = first;
    if (!group.empty()) arrivals_.splice(arrivals_.end(), groups);
    return first;
  }

  void cancel(std::uint64_t number) {
    const std::lock_guard lock(mutex_);
    const auto is_it = [&](const Generated& result) { return result.request == number; };
    std::erase_if(unclaimed_, is_it);
    // Another thread may be reading the results of its last step.
    if (claimant_ == std::this_thread::get_id()) {
      for (Generated& result : claimed_) result.request = is_it(result) ? 0 : result.request;
    }
    if (const auto found = live_.find(number); found != live_.end() && found->second == nullptr) {
      live_.erase(found);
      has_cancelled_ = true;
    }
  }

  void close(Mailbox& mailbox) {
    const std::lock_guard lock(mutex_);
    close_locked(mailbox);
  }

  void cancel_all(const Status& why) {
    const std::lock_guard lock(mutex_);
    for (const auto& [number, mailbox] : live_) {
      if (mailbox == nullptr) continue;
      mailbox->failure = why.ok() ? Status(StatusCode::kCancelled, "the request was cancelled") : why;
      mailbox->changed.notify_all();
    }
    live_.clear();
    unclaimed_.clear();
    has_cancelled_ = true;
  }

  Result<std::span<const Generated>> step(const ProgressCallback& progress) {
    std::unique_lock lock(mutex_);
    step_ended_.wait(lock, [&] { return !is_stepping_; });
    claimed_.clear();
    claimed_.reserve(static_cast<std::size_t>(options_.sequences));
    if (unclaimed_.empty()) KEEL_TRY(step_locked(lock, progress));
    claim();
    claimant_ = std::this_thread::get_id();
    return std::span<const Generated>(claimed_);
  }

  Result<std::vector<Generated>> next(Mailbox& mailbox, const ProgressCallback& progress) {
    constexpr std::chrono::milliseconds kLongestWait{100};
    std::unique_lock lock(mutex_);
    const auto has_news = [&] { return !mailbox.outputs.empty() || mailbox.is_closed(); };
    step_ended_.wait_for(lock, kLongestWait, [&] { return has_news() || !is_stepping_; });
    if (!has_news() && !is_stepping_) KEEL_TRY(step_locked(lock, progress));
    return take_outputs(mailbox);
  }

  Result<std::vector<Generated>> wait(Mailbox& mailbox, std::chrono::milliseconds timeout,
                                      bool wakes_for_each) {
    std::unique_lock lock(mutex_);
    mailbox.wakes_for_each = wakes_for_each;
    mailbox.changed.wait_for(
        lock, timeout, [&] { return mailbox.is_closed() || (wakes_for_each && !mailbox.outputs.empty()); });
    return take_outputs(mailbox);
  }

  bool is_over(const Mailbox& mailbox) const {
    const std::lock_guard lock(mutex_);
    return mailbox.unfinished == 0 && mailbox.failure.ok() && mailbox.outputs.empty();
  }

  std::size_t pending(const Mailbox& mailbox) const {
    const std::lock_guard lock(mutex_);
    return mailbox.is_closed() ? 0 : mailbox.unfinished;
  }

 private:
  Status append(const GenerationRequest& given, engine::RequestList& group) {
    KEEL_TRY(engine::check_request(model_, given, statistics().length));
    KEEL_ASSIGN(
        engine::Task task,
        engine::Task::create(model_, given, engine::is_constrained(given) ? &token_index() : nullptr));
    engine::CheckpointPlan checkpoints(given.fork_points, static_cast<std::int32_t>(given.prompt.size()));
    engine::CacheScope scope;
    if (!given.adapter_scales.empty()) {
      KEEL_ASSIGN(scope.adapters, models::AdapterMix::of(given.adapter_scales,
                                                         engine::ModelState::of(model_).model.adapters()));
    }
    if (given.shares_cache) scope.salt = std::make_shared<const std::string>(given.cache_salt);
    group.push_back({std::move(task), scope, std::move(checkpoints), std::chrono::steady_clock::now()});
    return {};
  }

  /// It is made for the first grammar.
  const engine::TokenIndex& token_index() {
    const std::lock_guard lock(indexing_);
    if (!token_index_) token_index_.emplace(model_);
    return *token_index_;
  }

  /// Takes the oldest output of each request, for as many requests as can run at once.
  void claim() {
    auto kept = unclaimed_.begin();
    for (Generated& result : unclaimed_) {
      if (std::ssize(claimed_) < options_.sequences &&
          std::ranges::count(claimed_, result.request, &Generated::request) == 0) {
        if (result.finish != Finish::kNotYet) live_.erase(result.request);
        claimed_.push_back(std::move(result));
      } else {
        std::swap(*kept++, result);
      }
    }
    unclaimed_.erase(kept, unclaimed_.end());
  }

  static Result<std::vector<Generated>> take_outputs(Mailbox& mailbox) {
    if (mailbox.outputs.empty()) KEEL_TRY(mailbox.failure);
    return std::exchange(mailbox.outputs, {});
  }

  void close_locked(Mailbox& mailbox) {
    if (mailbox.unfinished == 0) return;
    live_.erase(live_.lower_bound(mailbox.first_number),
                live_.lower_bound(mailbox.first_number + mailbox.requests));
    has_cancelled_ = true;
  }

  bool is_cancelled(const engine::Request& request) const { return !live_.contains(request.number); }

  /// Runs one step of the scheduler, with the lock released meanwhile.
  Status step_locked(std::unique_lock<std::mutex>& lock, const ProgressCallback& progress) {
    unclaimed_.reserve(unclaimed_.size() + scheduler_->most_results());
    scheduler_->add(arrivals_);
    if (std::exchange(has_cancelled_, false))
      scheduler_->cancel_if([&](const engine::Request& request) { return is_cancelled(request); });
    is_stepping_ = true;
    progress_ = &progress;
    is_abandoned_ = false;
    lock.unlock();
    const Result<std::span<Generated>> results =
        guarded([&] { return scheduler_->step([this](const Progress& now) { return observe(now); }); });
    lock.lock();
    is_stepping_ = false;
    statistics_ = scheduler_->statistics();
    if (options_.length != statistics_.length) options_.length = statistics_.length;
    for (Generated& result : results.ok() ? *results : std::span<Generated>()) deliver(result);
    step_ended_.notify_all();
    return is_abandoned_ && results.status().code() == StatusCode::kCancelled ? Status() : results.status();
  }

  /// Stops a long prefill that nobody waits for any more.
  bool observe(const Progress& now) {
    if (*progress_ && !(*progress_)(now)) return false;
    const std::lock_guard lock(mutex_);
    const auto has_left = [&](const engine::Request& request) { return is_cancelled(request); };
    is_abandoned_ = now.task == "decoding" && std::ranges::all_of(scheduler_->running(), has_left);
    return !is_abandoned_;
  }

  void deliver(Generated& result) {
    const auto found = live_.find(result.request);
    if (found == live_.end()) return;
    Mailbox* const mailbox = found->second;
    if (mailbox == nullptr) return unclaimed_.push_back(std::move(result));

    const bool is_last = result.finish != Finish::kNotYet;
    if (is_last) live_.erase(found);
    result.request -= mailbox->first_number;
    mailbox->failure = guarded([&] {
      mailbox->outputs.push_back(std::move(result));
      return Status();
    });
    if (!mailbox->failure.ok()) close_locked(*mailbox);
    if (is_last) --mailbox->unfinished;
    if (mailbox->wakes_for_each || mailbox->is_closed()) mailbox->changed.notify_all();
  }

  Model model_;
  std::mutex indexing_;
  std::optional<engine::TokenIndex> token_index_;

  // These belong to the thread that is stepping.
  std::unique_ptr<engine::Scheduler> scheduler_;
  const ProgressCallback* progress_ = nullptr;
  bool is_abandoned_ = false;

  mutable std::mutex mutex_;  ///< Guards the rest.
  std::condition_variable step_ended_;
  bool is_stepping_ = false;
  ContextOptions options_;
  GeneratorStatistics statistics_;
  std::uint64_t last_number_ = 0;
  std::list<engine::RequestList> arrivals_;
  std::map<std::uint64_t, Mailbox*> live_;  ///< The requests whose end is still to be told, by number.
  bool has_cancelled_ = false;        ///< Whether the scheduler may have a request that is not among those.
  std::vector<Generated> unclaimed_;  ///< The outputs that `step` has yet to return.
  std::vector<Generated> claimed_;    ///< Those that it returned last,
  std::thread::id claimant_;          ///< and to which thread.
};

Stream::Stream(std::shared_ptr<Engine> engine, std::unique_ptr<Mailbox> mailbox) noexcept
    : engine_(std::move(engine)), mailbox_(std::move(mailbox)) {}
Stream::Stream(Stream&& other) noexcept = default;

Stream& Stream::operator=(Stream&& other) noexcept {
  Stream old(std::move(other));
  std::swap(engine_, old.engine_);
  std::swap(mailbox_, old.mailbox_);
  return *this;
}

Stream::~Stream() {
  if (mailbox_) engine_->close(*mailbox_);
}

bool Stream::is_over() const noexcept { return engine_->is_over(*mailbox_); }
std::size_t Stream::pending() const noexcept { return engine_->pending(*mailbox_); }

Result<std::vector<Generated>> Stream::next(const ProgressCallback& progress) noexcept {
  return guarded([&] { return engine_->next(*mailbox_, progress); });
}

Result<std::vector<Generated>> Stream::wait(std::chrono::milliseconds timeout, bool wakes_for_each) noexcept {
  return guarded([&] { return engine_->wait(*mailbox_, timeout, wakes_for_each); });
}

Generator::Generator(std::shared_ptr<Stream::Engine> engine) noexcept : engine_(std::move(engine)) {}
Generator::Generator(Generator&& other) noexcept = default;
Generator& Generator::operator=(Generator&& other) noexcept = default;
Generator::~Generator() = default;

Result<Generator> Generator::create(const Model& model, const ContextOptions& options,
                                    const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<Generator> {
    KEEL_ASSIGN(auto scheduler, engine::Scheduler::create(model, options, progress));
    return Generator(std::make_shared<Stream::Engine>(model, std::move(scheduler)));
  });
}

const ContextOptions& Generator::options() const noexcept { return engine_->options(); }
GeneratorStatistics Generator::statistics() const noexcept { return engine_->statistics(); }
std::size_t Generator::pending() const noexcept { return engine_->pending(); }
void Generator::cancel(std::uint64_t request) noexcept { engine_->cancel(request); }
void Generator::cancel_all(const Status& why) noexcept { engine_->cancel_all(why); }

Result<std::uint64_t> Generator::add(const GenerationRequest& request) noexcept {
  return guarded([&] { return engine_->add({&request, 1}, nullptr); });
}

Result<Stream> Generator::submit(std::span<const GenerationRequest> requests) noexcept {
  return guarded([&]() -> Result<Stream> {
    auto mailbox = std::make_unique<Stream::Mailbox>();
    mailbox->requests = mailbox->unfinished = requests.size();
    KEEL_TRY(engine_->add(requests, mailbox.get()).status());
    return Stream(engine_, std::move(mailbox));
  });
}

Result<std::span<const Generated>> Generator::step(const ProgressCallback& progress) noexcept {
  return guarded([&] { return engine_->step(progress); });
}

}  // namespace keel
