#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "keel/base/status.h"
#include "os/affinity.h"

namespace keel {

/// A node of a machine with several memories. It is found with hwloc, which is loaded on first use.
class NumaNode {
 public:
  /// By the number that `numactl --hardware` shows.
  static Result<std::unique_ptr<NumaNode>> find(unsigned number);
  virtual ~NumaNode() = default;

  virtual CpuSet cpus() const = 0;
  virtual std::uint64_t memory_bytes() const = 0;

  /// During the call, the pages that this thread is first to touch come from the node while it has any.
  /// Threads that it starts keep that. Where the system forbids it, pages come from the node that a thread is
  /// on.
  virtual Status with_its_memory(const std::function<Status()>& body) const = 0;
};

}  // namespace keel
