#pragma once

#include <cstdint>
#include <string>

#include "hub/settings.h"
#include "keel/base/progress.h"
#include "keel/base/status.h"

namespace keel::hub {

/// Tells the caller how far the fetch is. Each call fails with kCancelled if the caller says so.
class Reporter {
 public:
  explicit Reporter(const ProgressCallback& callback) : callback_(callback) {}

  void begin(std::string task, std::uint64_t done = 0, std::uint64_t total = 0);
  Status advance(std::uint64_t done);
  /// Repeats the last report now and then, so that a wait can be cancelled.
  Status poll();
  Status sleep(Seconds duration);

 private:
  using Clock = std::chrono::steady_clock;

  const ProgressCallback& callback_;
  std::string task_;
  std::uint64_t done_ = 0;
  std::uint64_t total_ = 0;
  Clock::time_point last_report_ = Clock::now();
};

}  // namespace keel::hub
