#pragma once

#include <atomic>
#include <condition_variable>
#include <cstdint>
#include <memory>
#include <mutex>
#include <vector>

#include "comm/communicator.h"

namespace keel::comm {

/// Ranks that are threads of this process, and read each other's buffers.
class LocalGroup {
 public:
  explicit LocalGroup(std::size_t size);

  Communicator& member(std::size_t rank) { return *members_[rank]; }

  /// Returns the first cause of cancellation, if any, and makes the group usable again. No member may be in
  /// a call.
  Status reset();

 private:
  class Member;

  /// Waits until every rank has arrived.
  Status meet();
  void cancel(const Status& cause);

  std::vector<std::unique_ptr<Communicator>> members_;
  std::vector<float*> values_;  ///< What each rank shows the others, from one meeting to the next.
  std::vector<const std::byte*> bytes_;

  std::atomic<std::size_t> arrived_ = 0;
  std::atomic<std::uint64_t> meetings_ = 0;
  std::atomic<bool> cancelled_ = false;
  std::mutex mutex_;
  std::condition_variable changed_;
  Status cause_;
};

}  // namespace keel::comm
