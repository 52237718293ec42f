#pragma once

#include <cstddef>
#include <span>

namespace keel {

struct GuardedRange;

/// Survives SIGBUS inside one file mapping: the unreadable page becomes zeros, and `faulted` turns
/// true. A SIGBUS anywhere else goes to the handler that was installed before.
class FaultGuard {
 public:
  FaultGuard() = default;
  FaultGuard(const FaultGuard&) = delete;
  FaultGuard& operator=(const FaultGuard&) = delete;
  ~FaultGuard() { disarm(); }

  void arm(std::span<const std::byte> mapping);
  /// Call before unmapping.
  void disarm() noexcept;
  bool faulted() const noexcept;

 private:
  GuardedRange* range_ = nullptr;
};

}  // namespace keel
