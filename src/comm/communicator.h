#pragma once

#include <cstddef>
#include <span>

#include "keel/base/status.h"

namespace keel::comm {

/// One rank's end of a group. All ranks make the same calls in the same order, each from one thread at a
/// time. A collective waits, allocates nothing once warm, and has let go of its buffers when it returns.
class Communicator {
 public:
  virtual ~Communicator() = default;

  virtual std::size_t rank() const = 0;
  virtual std::size_t size() const = 0;

  /// Replaces each value by its sum over the ranks, taken in rank order.
  virtual Status all_reduce(std::span<float> values) = 0;
  /// Rank r has `rows` rows of `widths[r]` bytes. Each row of `all` is that row of every rank, side by side.
  /// A rank that has no use for the result passes an empty `all`.
  virtual Status all_gather(std::span<const std::byte> own, std::size_t rows,
                            std::span<const std::size_t> widths, std::span<std::byte> all) = 0;
  virtual Status broadcast(std::span<std::byte> bytes, std::size_t root) = 0;

  /// For a rank that will not make its next call. The group's collectives then fail, and none waits forever.
  virtual void cancel(const Status& cause) noexcept = 0;
};

}  // namespace keel::comm
