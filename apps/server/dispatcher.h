#pragma once

#include <array>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <set>

#include "keel/engine/generator.h"

namespace keel::server {

struct Activity {
  static constexpr std::array kLatencyBounds = {0.01, 0.05, 0.25, 1.0, 2.5, 5.0, 10.0, 30.0, 120.0};

  Status fault;  ///< Why requests are refused.
  /// The first time that the logits were not finite. It stays even if other prompts work, as they do with a
  /// NaN in only one row of the embedding or in one expert.
  Status damage;
  std::string recovery;  ///< The step that requests are waiting for, after a device was lost.
  GeneratorStatistics generator;
  std::size_t slots = 0;
  std::size_t requests = 0;  ///< Running or waiting.
  std::uint64_t abandoned = 0;
  /// Of first tokens: how many came within each bound, and then how many came at all.
  std::array<std::uint64_t, kLatencyBounds.size() + 1> latencies{};
  double latency_seconds = 0;
};

/// Steps a generator for the server's connections, bounds how many of them may wait, and watches the model's
/// health. It never waits for a connection.
class Dispatcher {
 public:
  /// A client's place. Dropping it cancels its requests.
  class Handle {
   public:
    explicit Handle(Dispatcher& dispatcher) : dispatcher_(dispatcher) {}
    Handle(const Handle&) = delete;
    Handle& operator=(const Handle&) = delete;
    ~Handle();

    /// Takes a place, however many answers the client will ask for. Fails with kOutOfRange if the queue is
    /// full.
    Status reserve();
    Status submit(std::span<const GenerationRequest> requests, bool wants_each_token);
    /// What has come, perhaps nothing, with each request's index as its number.
    Result<std::vector<Generated>> wait(std::chrono::milliseconds timeout);

   private:
    friend class Dispatcher;
    /// A client that only has its answers left to read holds no place.
    bool holds_place() const { return !stream_ || stream_->pending() > 0; }

    Dispatcher& dispatcher_;
    bool wants_each_token_ = false;
    std::optional<Stream> stream_;  ///< It is set under the dispatcher's lock.
  };

  /// `queue` is how many clients may wait for a sequence. It runs the model once, so that `activity` knows
  /// from the start whether it works.
  Dispatcher(Generator& generator, std::size_t queue);

  /// Steps the generator until `stop`, or until a step fails and `is_hopeless` then says so.
  Status run(const std::function<bool()>& is_hopeless) noexcept;
  /// Ends every request with this failure, and refuses later ones.
  void stop(const Status& why) noexcept;

  std::size_t capacity() const { return capacity_; }
  Activity activity() const;

 private:
  /// It is called with the lock held.
  void conclude(const Status& outcome);
  /// Runs the model on one token of its own, in place of a step. There must be no other request.
  Status probe(const ProgressCallback& progress) noexcept;
  bool observe(const Progress& progress);

  Generator& generator_;
  std::size_t capacity_;
  mutable std::mutex mutex_;
  std::condition_variable has_work_;
  Activity activity_;
  std::set<const Handle*> clients_;
  bool has_cancelled_ = false;  ///< A step must give up the pages of a client that has left.
  bool is_stopped_ = false;
  /// A step has failed in a way that a damaged model would. Requests are refused until a probe succeeds.
  bool doubts_model_ = false;
};

}  // namespace keel::server
