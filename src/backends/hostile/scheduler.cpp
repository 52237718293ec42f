#include "backends/hostile/scheduler.h"

#include <algorithm>
#include <chrono>
#include <list>
#include <variant>

#include "backends/hostile/core.h"
#include "base/errors.h"
#include "os/threads.h"

namespace keel::hostile {
namespace {

using backend::Commands;
using backend::Region;

struct Write {
  Region destination;
  std::span<const std::byte> bytes;
  Status operator()(Commands& on) const { return on.write(destination, bytes); }
};
struct Read {
  Region source;
  std::span<std::byte> bytes;
  Status operator()(Commands& on) const { return on.read(source, bytes); }
};
struct Copy {
  Region source;
  Region destination;
  std::size_t size;
  Status operator()(Commands& on) const { return on.copy(source, destination, size); }
};
struct Run {
  backend::Program* program;
  Region workspace;
  std::span<const std::int64_t> live;
  Status operator()(Commands& on) const { return on.run(*program, workspace, live); }
};
using Work = std::variant<Write, Read, Copy, Run>;

struct Job {
  Work work;
  std::uint64_t number = 0;
  Status outcome;
};

Status requested_failure(std::uint64_t number) {
  return error(StatusCode::kInternal, "command {} failed, as fail_command asks", number);
}

}  // namespace

/// Jobs are recycled, so a warm queue allocates nothing.
class Scheduler::Queue final : public backend::Queue {
 public:
  explicit Queue(Scheduler& scheduler) : scheduler_(scheduler), spare_(kSpareJobs) {
    const std::lock_guard lock(scheduler_.mutex_);
    scheduler_.queues_.push_back(this);
  }
  ~Queue() override {
    std::unique_lock lock(scheduler_.mutex_);
    finished_.wait(lock, [&] { return pending_.empty(); });
    std::erase(scheduler_.queues_, this);
  }

  Status write(Region destination, std::span<const std::byte> bytes) override {
    return submit(Write{destination, bytes});
  }
  Status read(Region source, std::span<std::byte> bytes) override { return submit(Read{source, bytes}); }
  Status copy(Region source, Region destination, std::size_t size) override {
    return submit(Copy{source, destination, size});
  }
  Status run(backend::Program& program, Region workspace, std::span<const std::int64_t> live) override {
    return submit(Run{&program, workspace, live});
  }

  bool oldest_finished() override {
    const std::lock_guard lock(scheduler_.mutex_);
    return !done_.empty();
  }
  Status finish_oldest() override {
    std::unique_lock lock(scheduler_.mutex_);
    finished_.wait(lock, [&] { return !done_.empty(); });
    spare_.splice(spare_.begin(), done_, done_.begin());
    return std::exchange(spare_.front().outcome, {});
  }

  /// These two are the scheduler's, with its mutex held.
  bool has_work() const { return !pending_.empty(); }
  void do_next(std::unique_lock<std::mutex>& lock) {
    Job& job = pending_.front();
    lock.unlock();
    job.outcome = guarded([&] { return perform(job); });
    lock.lock();
    done_.splice(done_.end(), pending_, pending_.begin());
    finished_.notify_all();
  }

 private:
  static constexpr std::size_t kSpareJobs = 16;

  Status submit(const Work& work) {
    const Settings& settings = scheduler_.settings_;
    const std::lock_guard lock(scheduler_.mutex_);
    if (spare_.empty()) spare_.emplace_back();
    const std::uint64_t number = ++scheduler_.commands_;
    // A command may fail as it is queued, or later.
    if (number == settings.fail_command && settings.draw(Choice::kFailure, number, 2) == 0)
      return requested_failure(number);
    spare_.front() = {work, number};
    pending_.splice(pending_.end(), spare_, spare_.begin());
    scheduler_.submitted_.notify_one();
    return {};
  }

  Status perform(const Job& job) const {
    const Settings& settings = scheduler_.settings_;
    // Whoever looks at a read's bytes too early sees neither the old ones nor the new.
    if (const Read* reading = std::get_if<Read>(&job.work))
      std::fill(reading->bytes.begin(), reading->bytes.end(), kPoison);
    // Half of all commands are prompt, so that both orders of every race occur.
    const std::uint64_t delay = settings.draw(Choice::kDelay, job.number, 2 * settings.delay + 1);
    if (delay <= settings.delay) std::this_thread::sleep_for(std::chrono::microseconds(delay));
    if (job.number == settings.fail_command) return requested_failure(job.number);
    return std::visit([&](const auto& work) { return work(scheduler_.target_); }, job.work);
  }

  Scheduler& scheduler_;
  std::condition_variable finished_;
  std::list<Job> pending_;
  std::list<Job> done_;
  std::list<Job> spare_;
};

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  submitted_.notify_one();
  if (thread_.joinable()) thread_.join();
}

Result<std::unique_ptr<backend::Queue>> Scheduler::make_queue() {
  auto queue = std::make_unique<Queue>(*this);
  const std::lock_guard lock(mutex_);
  if (!thread_.joinable()) {
    KEEL_ASSIGN(thread_, start_thread([this] { serve(); }));
  }
  return queue;
}

void Scheduler::serve() {
  std::unique_lock lock(mutex_);
  for (std::uint64_t turn = 0; !closing_; ++turn) {
    if (!queues_.empty()) {
      const auto first = static_cast<std::ptrdiff_t>(settings_.draw(Choice::kTurn, turn, queues_.size()));
      std::rotate(queues_.begin(), queues_.begin() + first, queues_.end());
    }
    const auto chosen = std::find_if(queues_.begin(), queues_.end(), [](Queue* q) { return q->has_work(); });
    if (chosen == queues_.end()) {
      submitted_.wait(lock);
    } else {
      (*chosen)->do_next(lock);
    }
  }
}

}  // namespace keel::hostile
