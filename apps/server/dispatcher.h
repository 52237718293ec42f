#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <list>
#include <map>
#include <mutex>

#include "keel/engine/generator.h"

namespace keel::server {

struct Activity {
  static constexpr std::array kLatencyBounds = {0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0};

  Status fault;  ///< Why requests are refused.
  /// The first time that the logits were not finite. It stays even if other prompts work, as they do with a
  /// NaN in only one row of the embedding or in one expert.
  Status damage;
  std::string recovery;  ///< The step that requests are waiting for, after a device was lost.
  std::int32_t length = 0;
  std::size_t slots = 0;
  std::size_t requests = 0;  ///< Running or waiting.
  std::uint64_t prompt_tokens = 0;
  std::uint64_t cached_tokens = 0;
  std::uint64_t generated_tokens = 0;
  std::uint64_t abandoned = 0;
  /// Of first tokens: how many came within each bound, and then how many came at all.
  std::array<std::uint64_t, kLatencyBounds.size() + 1> latencies{};
  double latency_seconds = 0;
};

/// Lets many threads share one generator. It never waits for any of them.
class Dispatcher {
  struct Request;

 public:
  /// A client's place. Dropping it cancels its requests.
  class Handle {
   public:
    Handle(Dispatcher& dispatcher, std::shared_ptr<Request> request)
        : dispatcher_(dispatcher), request_(std::move(request)) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    /// Takes places for this many requests in all. Fails with kOutOfRange if the queue is full.
    Status reserve(std::size_t places);
    /// For as many as there are places.
    void submit(std::vector<GenerationRequest> requests, bool wants_each_token);
    /// What has come, perhaps nothing, with each request's index as its number.
    Result<std::vector<Generated>> wait(std::chrono::milliseconds timeout);

   private:
    Dispatcher& dispatcher_;
    std::shared_ptr<Request> request_;
  };

  /// `queue` is how many requests may wait for a sequence. It runs the model once, so that `activity` knows
  /// from the start whether it works.
  Dispatcher(Generator& generator, std::size_t queue);

  /// Steps the generator until `stop`, or until a step fails and `is_hopeless` then says so.
  Status run(const std::function<bool()>& is_hopeless) noexcept;
  /// Ends every request with this failure, and refuses later ones.
  void stop(const Status& why) noexcept;

  std::shared_ptr<Handle> new_handle();
  std::size_t capacity() const { return capacity_; }
  Activity activity() const;

 private:
  using Clock = std::chrono::steady_clock;
  struct Request {
    std::vector<GenerationRequest> requests;
    std::size_t places = 0;
    bool wants_each_token = false;
    bool is_closed = false;
    Clock::time_point submitted;
    std::vector<Generated> outputs;
    Status failure;
    std::condition_variable changed;
  };
  struct Route {
    std::shared_ptr<Request> request;
    std::size_t index;
    std::size_t prompt_tokens;
  };

  // These are called with the lock held.
  void close(Request& request, const Status& failure);
  void close_all(const Status& failure);
  void take_arrivals();
  Status add(const std::shared_ptr<Request>& request);
  Status deliver(const Route& route, const Generated& result);
  void conclude(const Result<std::span<const Generated>>& results);

  /// Runs the model on one token of its own, in place of a step. There must be no other request.
  Result<std::span<const Generated>> probe(const ProgressCallback& progress) noexcept;
  bool observe(const Progress& progress);

  Generator& generator_;
  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  std::list<std::shared_ptr<Request>> arrivals_;
  std::map<std::uint64_t, Route> routes_;  ///< By the generator's number.
  Activity activity_;
  bool is_stopped_ = false;
  /// A step has failed in a way that a damaged model would. Requests are refused until a probe succeeds.
  bool doubts_model_ = false;
};

}  // namespace keel::server
