#include "server/dispatcher.h"

#include <algorithm>

#include "base/errors.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"

namespace keel::server {

Dispatcher::Handle::~Handle() {
  const std::lock_guard lock(dispatcher_.mutex_);
  if (request_->submitted != Clock::time_point()) dispatcher_.activity_.abandoned += request_->places;
  dispatcher_.close(*request_, {});
}

Status Dispatcher::Handle::reserve(std::size_t places) {
  const std::lock_guard lock(dispatcher_.mutex_);
  Activity& activity = dispatcher_.activity_;
  if (!activity.fault.ok()) return {StatusCode::kUnavailable, activity.fault.message()};
  const std::size_t others = activity.requests - request_->places;
  if (others + places > dispatcher_.capacity_) {
    return error(StatusCode::kOutOfRange,
                 "the queue is full: {} requests are running or waiting. Try again later.", others);
  }
  activity.requests = others + places;
  request_->places = places;
  return {};
}

void Dispatcher::Handle::submit(std::vector<GenerationRequest> requests, bool wants_each_token) {
  const std::lock_guard lock(dispatcher_.mutex_);
  request_->requests = std::move(requests);
  request_->wants_each_token = wants_each_token;
  request_->submitted = Clock::now();
  dispatcher_.activity_.fault.ok() ? dispatcher_.arrivals_.push_back(request_)
                                   : dispatcher_.close(*request_, dispatcher_.activity_.fault);
  dispatcher_.has_work_.notify_one();
}

Result<std::vector<Generated>> Dispatcher::Handle::wait(std::chrono::milliseconds timeout) {
  std::unique_lock lock(dispatcher_.mutex_);
  request_->changed.wait_for(lock, timeout, [&] {
    return request_->is_closed || (request_->wants_each_token && !request_->outputs.empty());
  });
  if (request_->outputs.empty()) KEEL_TRY(request_->failure);
  return std::exchange(request_->outputs, {});
}

Dispatcher::Dispatcher(Generator& generator, std::size_t queue)
    : generator_(generator), capacity_(static_cast<std::size_t>(generator.options().sequences) + queue) {
  activity_.length = generator.options().length;
  activity_.slots = capacity_ - queue;
  conclude(probe({}));
}

std::shared_ptr<Dispatcher::Handle> Dispatcher::new_handle() {
  return std::make_shared<Handle>(*this, std::make_shared<Request>());
}

Activity Dispatcher::activity() const {
  const std::lock_guard lock(mutex_);
  return activity_;
}

void Dispatcher::close(Request& request, const Status& failure) {
  if (std::exchange(request.is_closed, true)) return;
  activity_.requests -= std::exchange(request.places, 0);
  request.requests.clear();
  request.failure = failure;
  request.changed.notify_one();
}

void Dispatcher::close_all(const Status& failure) {
  for (const std::shared_ptr<Request>& request : arrivals_) close(*request, failure);
  for (const auto& entry : routes_) close(*entry.second.request, failure);
}

void Dispatcher::stop(const Status& why) noexcept {
  const std::lock_guard lock(mutex_);
  if (!std::exchange(is_stopped_, true)) activity_.fault = why;
  close_all(why);
  has_work_.notify_one();
}

Status Dispatcher::add(const std::shared_ptr<Request>& request) {
  for (std::size_t index = 0; index < request->requests.size(); ++index) {
    const GenerationRequest& each = request->requests[index];
    std::map<std::uint64_t, Route> spare = {{0, {request, index, each.prompt.size()}}};
    auto route = spare.extract(0);  // So that nothing can fail between the two.
    KEEL_ASSIGN(route.key(), generator_.add(each));
    routes_.insert(std::move(route));
  }
  request->requests.clear();
  return {};
}

void Dispatcher::take_arrivals() {
  for (; !arrivals_.empty(); arrivals_.pop_front()) {
    if (const Status added = guarded([&] { return add(arrivals_.front()); }); !added.ok())
      close(*arrivals_.front(), added);
  }
  std::erase_if(routes_, [&](const auto& entry) {
    if (entry.second.request->is_closed) generator_.cancel(entry.first);
    return entry.second.request->is_closed;
  });
}

Status Dispatcher::deliver(const Route& route, const Generated& result) {
  Request& request = *route.request;
  KEEL_TRY(result.failure);
  if (result.token >= 0) ++activity_.generated_tokens;
  if (result.token_count == (result.token >= 0 ? 1 : 0)) {
    activity_.prompt_tokens += route.prompt_tokens;
    activity_.cached_tokens += static_cast<std::uint64_t>(result.reused);
    const double seconds = std::chrono::duration<double>(Clock::now() - request.submitted).count();
    activity_.latency_seconds += seconds;
    for (std::size_t i = 0; i < activity_.latencies.size(); ++i) {
      if (i == Activity::kLatencyBounds.size() || seconds <= Activity::kLatencyBounds[i])
        ++activity_.latencies[i];
    }
  }
  if (request.is_closed) return {};
  request.outputs.emplace_back(result).request = route.index;
  if (request.wants_each_token) request.changed.notify_one();
  if (result.finish == Finish::kNotYet) return {};
  --activity_.requests;
  if (--request.places == 0) close(request, {});
  return {};
}

void Dispatcher::conclude(const Result<std::span<const Generated>>& results) {
  const Status& outcome = results.status();
  activity_.recovery.clear();
  activity_.length = generator_.options().length;
  if (is_stopped_ || outcome.code() == StatusCode::kCancelled) return;
  if (outcome.ok()) {
    activity_.fault = {};
    doubts_model_ = false;
    for (const Generated& result : *results) {
      const auto route = routes_.find(result.request);
      const Status delivered = guarded([&] { return deliver(route->second, result); });
      if (!delivered.ok()) close(*route->second.request, delivered);
      if (result.finish != Finish::kNotYet) routes_.erase(route);
    }
    return;
  }
  if (activity_.fault.ok()) log_failure(LogLevel::kWarning, outcome);
  if (activity_.damage.ok() && outcome.cause() == Cause::kLogitsNotFinite) activity_.damage = outcome;
  doubts_model_ = outcome.code() == StatusCode::kBadData || outcome.code() == StatusCode::kIoError;
  // Any other failure may be that of one request. A step without requests then tells.
  if (doubts_model_ || outcome.code() == StatusCode::kUnavailable || routes_.empty())
    activity_.fault = outcome;
  close_all(outcome);
}

Result<std::span<const Generated>> Dispatcher::probe(const ProgressCallback& progress) noexcept {
  return guarded([&]() -> Result<std::span<const Generated>> {
    KEEL_ASSIGN(const std::uint64_t number,
                generator_.add({.prompt = {0}, .max_tokens = 0, .shares_cache = false}));
    const Status outcome = generator_.step(progress).status();
    generator_.cancel(number);
    KEEL_TRY(outcome);
    return std::span<const Generated>();
  });
}

bool Dispatcher::observe(const Progress& progress) {
  const std::lock_guard lock(mutex_);
  if (progress.task != "decoding") {
    activity_.recovery = progress.task;
    return !is_stopped_;
  }
  // A step has several passes of a prompt only if there is one sequence, and the oldest request has that.
  activity_.recovery.clear();
  return activity_.slots > 1 || routes_.empty() || !routes_.begin()->second.request->is_closed;
}

Status Dispatcher::run(const std::function<bool()>& is_hopeless) noexcept {
  constexpr std::chrono::seconds kCheckInterval{1};
  const ProgressCallback progress = [this](const Progress& now) { return observe(now); };
  for (std::unique_lock lock(mutex_);;) {
    has_work_.wait_for(lock, kCheckInterval,
                       [&] { return is_stopped_ || !arrivals_.empty() || !routes_.empty(); });
    if (is_stopped_) return {};
    take_arrivals();
    lock.unlock();
    const Result<std::span<const Generated>> results =
        doubts_model_ ? probe(progress) : generator_.step(progress);
    if (!results.ok() && is_hopeless()) return results.status();
    lock.lock();
    conclude(results);
  }
}

}  // namespace keel::server
