#include "server/dispatcher.h"

#include <algorithm>
#include <utility>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"

namespace keel::server {

Dispatcher::Handle::~Handle() {
  const std::lock_guard lock(dispatcher_.mutex_);
  dispatcher_.clients_.erase(this);
  const std::size_t unfinished = stream_ ? stream_->pending() : 0;
  stream_.reset();
  if (unfinished == 0) return;
  dispatcher_.activity_.abandoned += unfinished;
  dispatcher_.has_cancelled_ = true;
  dispatcher_.has_work_.notify_one();
}

Status Dispatcher::Handle::reserve() {
  const std::lock_guard lock(dispatcher_.mutex_);
  const Status& fault = dispatcher_.activity_.fault;
  if (!fault.ok()) return {StatusCode::kUnavailable, fault.message()};
  const auto others =
      static_cast<std::size_t>(std::ranges::count_if(dispatcher_.clients_, &Handle::holds_place));
  if (others >= dispatcher_.capacity_) {
    return error(StatusCode::kOutOfRange,
                 "the queue is full: {} requests are running or waiting. Try again later.", others);
  }
  dispatcher_.clients_.insert(this);
  return {};
}

Status Dispatcher::Handle::submit(std::span<const GenerationRequest> requests, bool wants_each_token) {
  wants_each_token_ = wants_each_token;
  KEEL_ASSIGN(Stream stream, dispatcher_.generator_.submit(requests));
  const std::lock_guard lock(dispatcher_.mutex_);
  // A fault may have ended all requests just before these came.
  const Status& fault = dispatcher_.activity_.fault;
  if (!fault.ok()) return {StatusCode::kUnavailable, fault.message()};
  stream_ = std::move(stream);
  dispatcher_.has_work_.notify_one();
  return {};
}

Result<std::vector<Generated>> Dispatcher::Handle::wait(std::chrono::milliseconds timeout) {
  KEEL_ASSIGN(std::vector<Generated> outputs, stream_->wait(timeout, wants_each_token_));
  for (const Generated& output : outputs) {
    KEEL_TRY(output.failure);
    if (output.token_count != (output.token >= 0 ? 1 : 0)) continue;
    const std::lock_guard lock(dispatcher_.mutex_);
    Activity& activity = dispatcher_.activity_;
    activity.latency_seconds += output.seconds;
    for (std::size_t i = 0; i < activity.latencies.size(); ++i) {
      if (i == Activity::kLatencyBounds.size() || output.seconds <= Activity::kLatencyBounds[i])
        ++activity.latencies[i];
    }
  }
  return outputs;
}

Dispatcher::Dispatcher(Generator& generator, std::size_t queue)
    : generator_(generator), capacity_(static_cast<std::size_t>(generator.options().sequences) + queue) {
  activity_.slots = capacity_ - queue;
  conclude(probe({}));
}

Activity Dispatcher::activity() const {
  const std::lock_guard lock(mutex_);
  Activity now = activity_;
  now.generator = generator_.statistics();
  now.requests = generator_.pending();
  return now;
}

void Dispatcher::stop(const Status& why) noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_stopped_, true)) activity_.fault = why;
  generator_.cancel_all(why);
  has_work_.notify_one();
}

void Dispatcher::conclude(const Status& outcome) {
  activity_.recovery.clear();
  if (is_stopped_ || outcome.code() == StatusCode::kCancelled) return;
  if (outcome.ok()) {
    activity_.fault = {};
    doubts_model_ = false;
    return;
  }
  if (activity_.fault.ok()) log_failure(LogLevel::kWarning, outcome);
  if (activity_.damage.ok() && outcome.cause() == Cause::kLogitsNotFinite) activity_.damage = outcome;
  doubts_model_ = outcome.code() == StatusCode::kBadData || outcome.code() == StatusCode::kIoError;
  // Any other failure may be that of one request. A step without requests then tells.
  if (doubts_model_ || outcome.code() == StatusCode::kUnavailable || generator_.pending() == 0)
    activity_.fault = outcome;
  generator_.cancel_all(outcome);
}

Status Dispatcher::probe(const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Status {
    KEEL_ASSIGN(const std::uint64_t number,
                generator_.add({.prompt = {0}, .max_tokens = 0, .shares_cache = false}));
    Status outcome = generator_.step(progress).status();
    generator_.cancel(number);
    return outcome;
  });
}

bool Dispatcher::observe(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  activity_.recovery = progress.task != "decoding" ? progress.task : "";
  return !is_stopped_;
}

Status Dispatcher::run(const std::function<bool()>& is_hopeless) noexcept {
  constexpr std::chrono::seconds kCheckInterval{1};
  const ProgressCallback progress = [this](const Progress& now) { return observe(now); };
  for (std::unique_lock lock(mutex_);;) {
    has_work_.wait_for(lock, kCheckInterval,
                       [&] { return is_stopped_ || has_cancelled_ || generator_.pending() > 0; });
    if (is_stopped_) return {};
    has_cancelled_ = false;
    lock.unlock();
    Status outcome = doubts_model_ ? probe(progress) : generator_.step(progress).status();
    if (!outcome.ok() && is_hopeless()) return outcome;
    lock.lock();
    conclude(outcome);
  }
}

}  // namespace keel::server
