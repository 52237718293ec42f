#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>

namespace keel {

/// A mutex that threads get in the order in which they ask. A thread that takes a std::mutex again at once
/// can keep the others out for good.
class Turns {
 public:
  void lock() {
    std::unique_lock lock(mutex_);
    const std::uint64_t own = next_++;
    changed_.wait(lock, [&] { return current_ == own; });
  }
  void unlock() {
    const std::lock_guard lock(mutex_);
    ++current_;
    changed_.notify_all();
  }

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  std::uint64_t next_ = 0;
  std::uint64_t current_ = 0;
};

}  // namespace keel
