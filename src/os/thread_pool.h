#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <span>
#include <thread>
#include <vector>

#include "keel/base/status.h"

namespace keel {

/// Persistent threads that run a list of phases as one parallel region.
///
/// Each thread has an equal, contiguous share of a phase, which it works through from the front. Then it
/// takes from the back of the others'. A phase ends when its work is done, not when every thread has arrived.
/// So a thread that is asleep or has no core holds up nobody, unless it is in the middle of a range.
class ThreadPool {
 public:
  static constexpr int kMaxThreads = 1024;

  struct Phase {
    std::int64_t units = 0;
    alignas(64) std::atomic<std::int64_t> finished = 0;
  };

  class Work {
   public:
    virtual ~Work() = default;
    /// Does units [begin, end) of a phase. `worker` is below `size()`, and unique among concurrent calls.
    virtual void run(std::size_t phase, std::int64_t begin, std::int64_t end, int worker) noexcept = 0;
    /// Called with `turn` = 0, 1, 2 and so on while a worker waits for the end of a phase, until it returns
    /// false. It must be brief, and touch nothing that a unit writes.
    virtual bool use_pause(std::size_t /*phase*/, int /*worker*/, std::size_t /*turn*/) noexcept {
      return false;
    }
  };

  /// `threads` counts the caller of `run`.
  static Result<std::unique_ptr<ThreadPool>> create(int threads);
  ~ThreadPool();

  int size() const { return size_; }
  /// About the first unit that `worker` will do in a phase.
  static std::int64_t share_start(std::int64_t units, int worker, int size) {
    return (units * worker + size - 1) / size;
  }

  /// Waits. Each unit runs once, after all units of earlier phases. Callers take turns.
  void run(std::span<Phase> phases, Work& work);

  /// One phase. `body(begin, end)` must not throw.
  template <class Body>
  void for_ranges(std::int64_t units, Body body) {
    struct Ranges final : Work {
      explicit Ranges(Body& function) : call(function) {}
      void run(std::size_t /*phase*/, std::int64_t begin, std::int64_t end,
               int /*worker*/) noexcept override {
        call(begin, end);
      }
      Body& call;
    } work(body);
    Phase phase{units};
    run({&phase, 1}, work);
  }

 private:
  struct Job {
    std::span<Phase> phases;
    Work& work;
  };

  /// How much of a worker's share is taken, counted in lots. An earlier phase's count means none.
  struct Taken {
    std::uint32_t phase = 0;
    std::uint16_t from_front = 0;
    std::uint16_t from_back = 0;
  };
  struct alignas(128) Share {
    alignas(8) std::atomic<Taken> taken;
  };

  explicit ThreadPool(int size) : size_(size), shares_(static_cast<std::size_t>(size)) {}
  void serve(int worker);
  void announce();
  void take_part(const Job& job, int worker);
  void drain_share(const Job& job, std::uint32_t phase, int owner, int worker);

  int size_;
  std::vector<Share> shares_;
  std::vector<std::thread> threads_;
  std::mutex turn_;

  std::atomic<const Job*> job_ = nullptr;
  std::atomic<int> active_workers_ = 0;  ///< Threads that may be looking at the job.
  std::atomic<std::uint64_t> announcements_ = 0;
  std::atomic<bool> stopping_ = false;
  std::mutex sleep_;
  std::condition_variable announced_;
};

}  // namespace keel
