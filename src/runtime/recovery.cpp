#include "runtime/recovery.h"

#include <algorithm>
#include <chrono>
#include <optional>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "os/threads.h"

namespace keel::engine {
namespace {

constexpr std::chrono::milliseconds kReconnectPause{200};

using Attempt = Result<std::unique_ptr<Runtime>>;

bool lacks_memory(const Attempt& attempt) { return attempt.status().code() == StatusCode::kOutOfMemory; }

class Recovery {
 public:
  Recovery(ModelState& model, const ContextOptions& options, Paging paging, const ProgressCallback& progress,
           std::int32_t shortest)
      : model_(model), options_(options), paging_(paging), progress_(progress) {
    if (shortest == 0) return;
    shrinking_ = options;
    shrinking_->length = 0;
    shrinking_->min_length = shortest;
  }

  Attempt attempt() {
    KEEL_TRY(find_lost());
    const bool had_loss = !lost_.empty();
    if (had_loss) {
      for (const std::weak_ptr<RuntimeSlot>& context : model_.slots) {
        if (const auto slot = context.lock()) slot->exchange(nullptr);
      }
      for (const std::size_t device : lost_) model_.placement.unload(device);
      KEEL_TRY(reconnect());
    }
    if (!lost_.empty()) return create_on_the_rest();
    const bool may_move = model_.placement.has_chosen_split() &&
                          std::ranges::all_of(model_.slots, [](const auto& slot) { return slot.expired(); });
    Attempt runtime = Runtime::create(model_, options_, paging_, progress_);
    if (!lacks_memory(runtime)) return runtime;
    if (had_loss) return plan_again();                  // A device has come back with less memory.
    if (may_move) return try_the_rest(true, options_);  // The split was for a smaller context, which is gone.
    return shrinking_ ? Runtime::create(model_, *shrinking_, paging_, progress_) : std::move(runtime);
  }

  /// Whether the last attempt failed for want of a device that it had found lost already.
  bool gave_up() const { return gave_up_; }

 private:
  const DeviceList& list() const { return model_.placement.list(); }
  double window() const { return model_.placement.options().reconnect_seconds; }

  /// Asks all workers at once, here and in `reopen_lost`, so that the timeouts of silent ones do not add up.
  Status find_lost() {
    lost_.clear();
    std::vector<Status> answers(list().devices.size());
    const auto ask = [&](std::size_t device) { answers[device] = list().devices[device].ping(); };
    std::vector<std::size_t> remote;
    for (std::size_t device = 0; device < answers.size(); ++device)
      list().devices[device].info().address.empty() ? ask(device) : remote.push_back(device);
    KEEL_TRY(run_together(remote, ask));
    for (std::size_t device = 0; device < answers.size(); ++device) {
      const Status& alive = answers[device];
      if (alive.code() != StatusCode::kUnavailable) continue;
      if (lost_.empty()) cause_ = alive;
      lost_.push_back(device);
      model_.residency.mark_lost(list().devices[device].info());
      log_message(LogLevel::kWarning,
                  fmt::format("{}; trying to reconnect for {} s", alive.message(), window()));
    }
    return {};
  }

  /// Each device is tried at least once.
  Status reconnect() {
    const auto start = std::chrono::steady_clock::now();
    for (;;) {
      KEEL_TRY(reopen_lost());
      const std::chrono::duration<double> waited = std::chrono::steady_clock::now() - start;
      if (lost_.empty() || waited.count() >= window()) return {};
      if (progress_ && !progress_({"reconnecting"}))
        return {StatusCode::kCancelled, "reconnecting was cancelled"};
      std::this_thread::sleep_for(kReconnectPause);
    }
  }

  /// Takes the devices that come back out of `lost_`.
  Status reopen_lost() {
    std::vector<std::optional<Result<Device>>> opened(list().devices.size());
    KEEL_TRY(run_together(lost_, [&](std::size_t device) {
      if (device < list().openers.size() && list().openers[device])
        opened[device] = guarded([&] { return list().openers[device](); });
    }));
    std::erase_if(lost_, [&](std::size_t device) {
      return opened[device] && take_back(device, *std::move(opened[device]));
    });
    return {};
  }

  bool take_back(std::size_t device, Result<Device> opened) {
    if (!opened.ok()) {
      refusal_ = opened.status();
      return false;
    }
    model_.placement.replace(device, *std::move(opened));
    log_message(LogLevel::kWarning,
                fmt::format("{} is back; loading its weights again", list().label(device)));
    return true;
  }

  Attempt create_on_the_rest() {
    std::vector<std::string> labels;
    labels.reserve(lost_.size());
    for (const std::size_t device : lost_) labels.push_back(list().label(device));
    Attempt runtime = plan_again();
    if (runtime.ok())
      log_message(LogLevel::kWarning, fmt::format("carrying on without {}", join(labels, " and ")));
    if (!gave_up_) return runtime;
    return error(StatusCode::kUnavailable, "{}. It did not come back within {} s{}, and {}{}",
                 cause_.message(), window(), refusal_.ok() ? "" : fmt::format(" ({})", refusal_.message()),
                 lacks_memory(runtime) ? "the model does not fit without it: " : "",
                 runtime.status().message())
        .with_cause(runtime.status().cause(), runtime.status().suggestion());
  }

  /// Gives up the user's shares first, and the length of the context last.
  Attempt plan_again() {
    Attempt runtime = try_the_rest(true, options_);
    if (lacks_memory(runtime)) runtime = try_the_rest(false, options_);
    if (lacks_memory(runtime) && shrinking_) runtime = try_the_rest(false, *shrinking_);
    return runtime;
  }

  Attempt try_the_rest(bool keep_shares, const ContextOptions& options) {
    gave_up_ = true;
    KEEL_ASSIGN(Placement other, model_.placement.without(lost_, keep_shares));
    for (std::size_t device = 0; device < list().devices.size(); ++device) model_.placement.unload(device);
    std::swap(model_.placement, other);
    Attempt runtime = guarded([&] { return Runtime::create(model_, options, paging_, progress_); });
    if (!runtime.ok()) std::swap(model_.placement, other);
    gave_up_ = lacks_memory(runtime);
    return runtime;
  }

  ModelState& model_;
  const ContextOptions& options_;
  Paging paging_;
  const ProgressCallback& progress_;
  std::optional<ContextOptions> shrinking_;
  std::vector<std::size_t> lost_;
  Status cause_;    ///< Of the first loss.
  Status refusal_;  ///< Of the last try to reconnect.
  bool gave_up_ = false;
};

}  // namespace

Result<std::unique_ptr<Runtime>> create_recovering(ModelState& model, const ContextOptions& options,
                                                   Paging paging, const ProgressCallback& progress,
                                                   std::int32_t shortest) {
  const std::lock_guard lock(model.placement_mutex);
  if (!model.placement.options().recover) return Runtime::create(model, options, paging, progress);
  Recovery recovery(model, options, paging, progress, shortest);
  for (int attempts = 0;; ++attempts) {
    Attempt runtime = recovery.attempt();
    if (runtime.status().code() != StatusCode::kUnavailable || recovery.gave_up() ||
        attempts == kMaxRecoveries)
      return runtime;
  }
}

}  // namespace keel::engine
