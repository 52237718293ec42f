#pragma once

#include <cstdint>
#include <memory>
#include <string_view>

#include "keel/device/device_types.h"

namespace keel::detail {

/// By how much `ulimit -v` and `ulimit -d` must rise for this much more storage on the host. That is more
/// than the storage lacks, since the budget keeps part of any address space back.
std::uint64_t address_space_missing(std::uint64_t bytes) noexcept;

/// A size such as "512M", "1.5GiB" or "4096". Units are powers of 1024.
Result<std::uint64_t> parse_byte_size(std::string_view text);

/// The name of a card's pool, which is the same through every driver.
std::string pci_pool(unsigned domain, unsigned bus, unsigned slot);

/// Counts one device's bytes against its own limit and against the pool that it shares with others.
/// The system overcommits memory, so only counting can refuse a model before the process is killed.
class MemoryBudget {
 public:
  MemoryBudget(const DeviceInfo& info, std::uint64_t limit);

  /// False if the bytes do not fit.
  bool take(std::uint64_t bytes);
  void give_back(std::uint64_t bytes) noexcept;

  std::uint64_t capacity() const noexcept;
  std::uint64_t used() const noexcept;
  std::uint64_t free() const noexcept;
  std::uint64_t pool_free() const noexcept;

 private:
  struct Pool;
  std::uint64_t free_locked() const noexcept;

  std::shared_ptr<Pool> pool_;
  std::uint64_t limit_;
  bool on_host_;
  std::uint64_t used_ = 0;  ///< Guarded by the pool's mutex.
};

}  // namespace keel::detail
