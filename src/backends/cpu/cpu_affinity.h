#pragma once

#include <functional>
#include <memory>

#include "keel/device/device_types.h"
#include "os/affinity.h"
#include "os/numa.h"

namespace keel::cpu {

/// The processors and the memory that the options `cpus` and `numa` give a device. Without them, any.
class CpuAffinity {
 public:
  static Result<CpuAffinity> of(const DeviceSpec& spec);

  /// One for each core.
  int default_threads() const;
  void describe(DeviceInfo& info) const;

  /// Calls `body` on these processors and with this memory. The threads that it starts stay there.
  Status within(const std::function<Status()>& body) const;

  /// Keeps the calling thread on these processors, as that thread takes part in a device's
  /// work. The pages that it is first to touch, such as the KV cache's, then lie on their node.
  ScopedAffinity pin_thread() const { return ScopedAffinity(cpus_); }

 private:
  std::optional<CpuSet> cpus_;
  std::unique_ptr<NumaNode> node_;
};

}  // namespace keel::cpu
