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

/// The location of a card, which is also the name of its memory pool.
std::string pci_location(unsigned domain, unsigned bus, unsigned slot);
/// That of the one GPU that a machine has in its processor.
inline constexpr std::string_view kIntegratedLocation = "integrated";
/// The start of a location that only one driver can give.
inline constexpr std::string_view kGuessedLocation = "vendor:";

/// Describes a device whose memory is the machine's RAM, of which it can use up to `limit`.
void draw_on_host(DeviceInfo& device, std::uint64_t limit);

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
