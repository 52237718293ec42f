#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "plan/plan.h"

namespace keel::plan {

/// A device's free memory at one moment.
struct Room {
  std::uint64_t free = 0;
  std::string pool;  ///< As in DeviceInfo. Empty if nothing shares it.
  std::uint64_t pool_free = 0;
};

Room room_on(const Device& device);

/// A device, or a pool of several, that has less than is needed.
struct Shortage {
  std::vector<std::size_t> devices;
  Footprint needed;
  std::uint64_t free = 0;
  std::string place;  ///< Names devices that may be another process's, in place of their positions.

  std::uint64_t missing() const { return needed.total() - free; }
};

/// Empty if everything fits. `host_bytes` count as arena in the pool "host", and against no device's own
/// budget. No missing byte is reported twice.
std::vector<Shortage> find_shortages(std::span<const Room> rooms, std::span<const Footprint> needs,
                                     std::uint64_t host_bytes);

}  // namespace keel::plan
