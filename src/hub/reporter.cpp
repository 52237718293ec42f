#include "hub/reporter.h"

#include <algorithm>
#include <thread>

#include "base/errors.h"

namespace keel::hub {
namespace {

constexpr Seconds kPollInterval{0.1};

}  // namespace

void Reporter::begin(std::string task, std::uint64_t done, std::uint64_t total) {
  task_ = std::move(task);
  done_ = done;
  total_ = total;
}

Status Reporter::advance(std::uint64_t done) {
  done_ = done;
  last_report_ = Clock::now();
  if (!callback_ || callback_({task_, done_, total_})) return {};
  return error(StatusCode::kCancelled, "cancelled while {}; the next run carries on from there", task_);
}

Status Reporter::poll() { return Clock::now() - last_report_ < kPollInterval ? Status() : advance(done_); }

Status Reporter::sleep(Seconds duration) {
  for (; duration > Seconds::zero(); duration -= kPollInterval) {
    std::this_thread::sleep_for(std::min(duration, kPollInterval));
    KEEL_TRY(poll());
  }
  return {};
}

}  // namespace keel::hub
