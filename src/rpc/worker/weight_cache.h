#pragma once

#include <atomic>
#include <chrono>
#include <optional>
#include <string>

#include "keel/base/host_buffer.h"
#include "keel/tensor/tensor_type.h"
#include "os/digest.h"
#include "os/disk_store.h"

namespace keel::worker {

/// Pieces of weights, each in a file named by its SHA-256. The worker computes every name itself, so no
/// client can plant other bytes under one. Any thread may call.
class WeightCache {
 public:
  /// The files go into the subfolder for this version of the format.
  WeightCache(const std::string& folder, std::uint64_t capacity)
      : store_(folder + "/v1", kSha256Bytes, capacity) {}

  Status prepare() { return store_.prepare(); }

  /// Returns the piece with this SHA-256. An entry that does not match its name is removed.
  std::optional<std::string> find(std::string_view digest) const;
  /// A failure, such as a full disk, is logged and stops additions for a while.
  void add(std::span<const std::byte> piece);
  /// Adds a weight, cut into the pieces that a client would send. Unlike `add`, it returns a failure.
  Status preload(const TensorType& type, const HostBuffer& bytes);

 private:
  using Clock = std::chrono::steady_clock;

  DiskStore store_;
  std::atomic<Clock::time_point> paused_until_ = Clock::time_point();
};

}  // namespace keel::worker
