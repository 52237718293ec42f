#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>
#include <vector>

#include "backends/hostile/settings.h"
#include "keel/device/backend.h"

namespace keel::hostile {

/// Gives blocking commands asynchronous queues. One thread does the work of them all, late, and takes
/// the queues in a random order. It also fails the command that the settings name.
class Scheduler {
 public:
  Scheduler(const Settings& settings, backend::Commands& target) : settings_(settings), target_(target) {}
  Scheduler(const Scheduler&) = delete;
  Scheduler& operator=(const Scheduler&) = delete;
  /// After all of its queues.
  ~Scheduler();

  Result<std::unique_ptr<backend::Queue>> make_queue();

 private:
  class Queue;
  void serve();

  Settings settings_;
  backend::Commands& target_;

  std::mutex mutex_;  ///< Also guards the queues.
  std::condition_variable submitted_;
  std::vector<Queue*> queues_;
  std::uint64_t commands_ = 0;
  bool closing_ = false;
  std::thread thread_;
};

}  // namespace keel::hostile
