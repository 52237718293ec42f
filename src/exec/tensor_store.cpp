#include "exec/tensor_store.h"

#include <condition_variable>
#include <deque>
#include <mutex>

#include "os/threads.h"

namespace keel::exec {
namespace {

/// An allocation waits for its answer, so this many keep a distant worker's link busy.
constexpr std::size_t kUploadsPerDevice = 4;

/// Allocates the missing tensors of one role. The calling thread does those of the local devices.
class Loader {
 public:
  Loader(std::span<const Device> devices, const WeightSource& source, const LoadHooks& hooks)
      : devices_(devices), source_(source), hooks_(hooks), remote_(devices.size()) {}

  Status load(const plan::Plan& plan, Op role, TensorStore& store) {
    for (const plan::Resident& resident : plan.residents) {
      if (resident.node.op != role) continue;
      Tensor& tensor = store[{resident.device, resident.node.name}];
      if (tensor) continue;
      const bool is_local = devices_[resident.device].info().address.empty();
      (is_local ? local_ : remote_[resident.device]).push_back({&resident, &tensor});
      progress_.total += resident.node.type.bytes();
    }
    if (progress_.total == 0) return {};
    std::vector<std::thread> threads;
    note(guarded([&] { return lead(threads); }));
    for (std::thread& thread : threads) {
      if (thread.joinable()) thread.join();
    }
    return failure_;
  }

 private:
  struct Job {
    const plan::Resident* resident;
    Tensor* tensor;
  };
  using Jobs = std::deque<Job>;

  Status lead(std::vector<std::thread>& threads) {
    KEEL_TRY(report());
    for (Jobs& jobs : remote_) {
      for (std::size_t left = std::min(jobs.size(), kUploadsPerDevice); left > 0; --left) {
        std::thread& slot = threads.emplace_back();
        KEEL_ASSIGN(slot, start_thread([this, &jobs] {
                      while (do_next(jobs)) continue;
                    }));
      }
    }
    while (do_next(local_)) KEEL_TRY(report());
    while (await_progress()) KEEL_TRY(report());
    return {};
  }

  /// False if there is nothing more to do.
  bool do_next(Jobs& jobs) noexcept {
    std::unique_lock lock(mutex_);
    if (jobs.empty() || !failure_.ok()) return false;
    const Job job = jobs.front();
    jobs.pop_front();
    lock.unlock();
    const Status outcome = guarded([&] { return allocate(job); });
    note(outcome, job.resident->node.type.bytes());
    return outcome.ok();
  }

  Status allocate(const Job& job) const {
    const Node& node = job.resident->node;
    StorageRequest request = job.resident->request();
    if (hooks_.on_demand) request.on_demand = hooks_.on_demand(*job.resident);
    if (source_ && !request.on_demand) {
      KEEL_ASSIGN(request.contents, source_(node));
    }
    if (hooks_.origin) request.origin = [this, &node] { return hooks_.origin(node); };
    if (hooks_.reread) request.reread = hooks_.reread(node);
    KEEL_ASSIGN(*job.tensor, devices_[job.resident->device].allocate(request));
    return {};
  }

  void note(const Status& outcome, std::uint64_t bytes = 0) {
    const std::lock_guard lock(mutex_);
    if (outcome.ok()) done_ += bytes;
    if (failure_.ok()) failure_ = outcome;
    changed_.notify_one();
  }

  /// False if there will be none to report.
  bool await_progress() {
    std::unique_lock lock(mutex_);
    if (progress_.done == progress_.total) return false;
    changed_.wait(lock, [&] { return done_ > progress_.done || !failure_.ok(); });
    return failure_.ok();
  }

  Status report() {
    {
      const std::lock_guard lock(mutex_);
      progress_.done = done_;
    }
    if (!hooks_.progress || hooks_.progress(progress_)) return {};
    return {StatusCode::kCancelled, "loading was cancelled"};
  }

  std::span<const Device> devices_;
  const WeightSource& source_;
  const LoadHooks& hooks_;
  Progress progress_{.task = "loading"};  ///< As last reported.

  std::mutex mutex_;
  std::condition_variable changed_;
  Jobs local_;
  std::vector<Jobs> remote_;  ///< By device.
  std::uint64_t done_ = 0;
  Status failure_;
};

}  // namespace

Result<TensorStore> load_weights(const plan::Plan& plan, std::span<const Device> devices,
                                 const WeightSource& source, TensorStore loaded, const LoadHooks& hooks) {
  KEEL_TRY(Loader(devices, source, hooks).load(plan, Op::kWeight, loaded));
  return loaded;
}

Result<TensorStore> allocate_state(const plan::Plan& plan, std::span<const Device> devices,
                                   const WeightSource& source) {
  TensorStore state;
  KEEL_TRY(Loader(devices, source, {}).load(plan, Op::kState, state));
  return state;
}

}  // namespace keel::exec
