#include "base/thread_pool.h"

#include <algorithm>
#include <chrono>

#include "base/threads.h"

namespace keel {
namespace {

/// Longer than the gap between two tokens, so that decoding never pays for a wake-up.
constexpr std::chrono::milliseconds kAwakeWhileIdle{2};

/// Spins briefly, then offers the core to whichever thread we may be waiting for.
template <class Condition>
void spin_until(Condition holds) {
  constexpr int kSpins = 128;
  for (int spins = 0; !holds();) {
    if (spins == kSpins) {
      std::this_thread::yield();
      continue;
    }
    ++spins;
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    asm volatile("yield");
#endif
  }
}

}  // namespace

Result<std::unique_ptr<ThreadPool>> ThreadPool::create(int threads) {
  std::unique_ptr<ThreadPool> pool(new ThreadPool(threads));
  for (int worker = 1; worker < threads; ++worker) {
    std::thread& slot = pool->threads_.emplace_back();
    KEEL_ASSIGN(slot, start_thread([self = pool.get(), worker] { self->serve(worker); }));
  }
  return pool;
}

ThreadPool::~ThreadPool() {
  stopping_ = true;
  announce();
  for (std::thread& thread : threads_) {
    if (thread.joinable()) thread.join();
  }
}

void ThreadPool::announce() {
  {
    const std::lock_guard lock(sleep_);
    ++announcements_;
  }
  announced_.notify_all();
}

void ThreadPool::run(std::span<Phase> phases, Work& work) {
  const std::lock_guard turn(turn_);
  bool parallel = false;
  for (Phase& phase : phases) {
    phase.claimed.store(0, std::memory_order_relaxed);
    phase.finished.store(0, std::memory_order_relaxed);
    parallel = parallel || phase.units > 1;
  }
  const Job job{phases, work};
  if (parallel && size_ > 1) {
    job_ = &job;
    announce();
  }
  take_part(job, 0);
  job_ = nullptr;
  spin_until([&] { return visitors_ == 0; });
}

void ThreadPool::serve(int worker) {
  for (std::uint64_t seen = 0;;) {
    const auto news = [&] { return announcements_ != seen; };
    const auto bedtime = std::chrono::steady_clock::now() + kAwakeWhileIdle;
    spin_until([&] { return news() || std::chrono::steady_clock::now() > bedtime; });
    if (!news()) {
      std::unique_lock lock(sleep_);
      announced_.wait(lock, news);
    }
    seen = announcements_;
    if (stopping_) return;
    ++visitors_;
    if (const Job* job = job_) take_part(*job, worker);
    --visitors_;
  }
}

void ThreadPool::take_part(const Job& job, int worker) const {
  for (std::size_t index = 0; index < job.phases.size(); ++index) {
    Phase& phase = job.phases[index];
    const std::int64_t units = phase.units;
    std::int64_t done = 0;
    // Ranges shrink as the work runs out: long ones stream well, and short ones end together.
    for (std::int64_t left = 0; (left = units - phase.claimed.load(std::memory_order_relaxed)) > 0;) {
      const std::int64_t count = size_ == 1 ? left : std::max<std::int64_t>(left / 2 / size_, 1);
      const std::int64_t begin = phase.claimed.fetch_add(count, std::memory_order_relaxed);
      const std::int64_t end = std::min(begin + count, units);
      if (begin >= end) break;
      job.work.run(index, begin, end, worker);
      done += end - begin;
    }
    if (done > 0) phase.finished.fetch_add(done, std::memory_order_acq_rel);
    spin_until([&] { return phase.finished.load(std::memory_order_acquire) == units; });
  }
}

}  // namespace keel
