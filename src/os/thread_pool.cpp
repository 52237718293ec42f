#include "os/thread_pool.h"

#include <algorithm>

#include "base/checked.h"
#include "os/spin.h"
#include "os/threads.h"

namespace keel {
namespace {

constexpr std::int64_t kMostLots = UINT16_MAX;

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
    phase.finished.store(0, std::memory_order_relaxed);
    parallel = parallel || phase.units > 1;
  }
  if (!parallel || size_ == 1) {
    for (std::size_t index = 0; index < phases.size(); ++index) {
      if (phases[index].units > 0) work.run(index, 0, phases[index].units, 0);
    }
    return;
  }
  for (Share& share : shares_) share.taken.store({}, std::memory_order_relaxed);
  const Job job{phases, work};
  job_ = &job;
  announce();
  take_part(job, 0);
  job_ = nullptr;
  spin_until([&] { return active_workers_ == 0; });
}

void ThreadPool::serve(int worker) {
  for (std::uint64_t seen = 0;;) {
    const auto has_changed = [&] { return announcements_ != seen; };
    if (!spin_a_while(has_changed)) {
      std::unique_lock lock(sleep_);
      announced_.wait(lock, has_changed);
    }
    seen = announcements_;
    if (stopping_) return;
    ++active_workers_;
    if (const Job* job = job_) take_part(*job, worker);
    --active_workers_;
  }
}

void ThreadPool::take_part(const Job& job, int worker) {
  for (std::uint32_t index = 0; index < job.phases.size(); ++index) {
    const Phase& phase = job.phases[index];
    const auto ended = [&] { return phase.finished.load(std::memory_order_acquire) == phase.units; };
    drain_share(job, index, worker, worker);
    for (int step = 1; step < size_ && !ended(); ++step)
      drain_share(job, index, (worker + step) % size_, worker);
    for (std::size_t turn = 0; !ended() && job.work.use_pause(index, worker, turn);) ++turn;
    spin_until(ended);
  }
}

void ThreadPool::drain_share(const Job& job, std::uint32_t phase, int owner, int worker) {
  const std::int64_t units = job.phases[phase].units;
  const std::int64_t first = share_start(units, owner, size_);
  const std::int64_t last = share_start(units, owner + 1, size_);
  if (first == last) return;
  const std::int64_t lot = (last - first) / kMostLots + 1;
  const std::int64_t lots = ceil_div(last - first, lot);

  std::atomic<Taken>& taken = shares_[static_cast<std::size_t>(owner)].taken;
  std::int64_t done = 0;
  for (Taken seen = taken.load(std::memory_order_relaxed); seen.phase <= phase;) {
    Taken next = seen.phase == phase ? seen : Taken{phase};
    const std::int64_t left = lots - next.from_front - next.from_back;
    if (left == 0) break;
    // Ranges shrink as the work runs out, so that the threads end together.
    const auto count = static_cast<std::uint16_t>((left + 1) / 2);
    const std::int64_t start = owner == worker ? next.from_front : lots - next.from_back - count;
    (owner == worker ? next.from_front : next.from_back) += count;
    if (!taken.compare_exchange_weak(seen, next, std::memory_order_relaxed)) continue;
    const std::int64_t begin = first + start * lot;
    const std::int64_t end = std::min(begin + count * lot, last);
    job.work.run(phase, begin, end, worker);
    done += end - begin;
    seen = next;
  }
  if (done > 0) job.phases[phase].finished.fetch_add(done, std::memory_order_acq_rel);
}

}  // namespace keel
