#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "keel/device/host_storage.h"
#include "kernels/cpu/kernel_table.h"

namespace keel::cpu {

/// What a program is compiled for.
struct Machine {
  const kernels::KernelTable& kernels;
  int threads;
};

/// Memory that steps use: a place in a storage, or with no storage a place in the workspace.
struct Buffer {
  backend::HostStorage* storage = nullptr;
  std::size_t offset = 0;
};

/// What differs from run to run.
struct Run {
  std::byte* workspace;
  std::span<const std::int64_t> live;

  template <class T = std::byte>
  T* address(const Buffer& buffer) const {
    return reinterpret_cast<T*>((buffer.storage != nullptr ? buffer.storage->data() : workspace) +
                                buffer.offset);
  }
};

/// Work that any threads can share, in units that do not depend on each other.
class Step {
 public:
  /// A unit of simple work has about this many values, so that it outweighs handing it to a thread.
  static constexpr std::int64_t kUnitValues = 16384;

  virtual ~Step() = default;
  /// Depends on nothing but the live sizes.
  virtual std::int64_t units(const Run& run) const = 0;
  /// `scratch` is this thread's own, of the size given when the step was added.
  virtual Status run(const Run& run, std::int64_t begin, std::int64_t end, std::byte* scratch) const = 0;

  /// For a trace: the node that it helps to compute.
  Op op = Op::kCast;
  std::string node_name;

  virtual bool streams_weights() const { return false; }
  /// Fetches into the cache a little more, with each `turn`, of what the units from this one on will read.
  /// Returns whether another turn would help.
  virtual bool fetch_weights(const Run& /*run*/, std::int64_t /*unit*/, std::size_t /*turn*/) const {
    return false;
  }
};

}  // namespace keel::cpu
