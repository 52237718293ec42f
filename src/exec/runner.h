#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keel/base/host_buffer.h"
#include "keel/graph/graph.h"

namespace keel::exec {

/// Replays compiled graphs, for one thread at a time. Runs take effect in the order in which they were
/// started, and allocate nothing once warm. After a failure it still works, but state may be partly updated.
class Runner {
 public:
  /// One run of graph number `graph`. There is one buffer per kInput parameter and one writable buffer
  /// per output, in the graph's order. Each must hold at least the live rows, and only those are moved.
  struct Request {
    std::size_t graph = 0;
    std::span<const std::int64_t> live;
    std::span<const HostBuffer> inputs;
    std::span<const HostBuffer> outputs;
  };

  virtual ~Runner() = default;

  /// Waits. No other run may be under way.
  virtual Status run(const Request& request) = 0;

  virtual std::size_t under_way() const = 0;
  /// Need not wait. The bytes of the buffers belong to the run until it has finished.
  virtual Status start(const Request& request) = 0;
  /// Waits for the oldest run under way. If that failed, the later ones are abandoned.
  virtual Status finish_oldest() = 0;
  /// Waits for the runs under way, and forgets them.
  virtual void abandon() noexcept = 0;
};

/// Of a value's live rows. The queue refuses live sizes that make no sense.
std::size_t live_bytes(const TensorType& type, Extent extent, std::span<const std::int64_t> live);

}  // namespace keel::exec
