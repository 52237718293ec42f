#pragma once

#include <algorithm>
#include <span>
#include <vector>

#include "keel/device/device_types.h"

namespace keel {

/// Adds one driver's automatic devices, but for cards that an earlier driver offers too.
inline void add_automatic(std::span<const DeviceInfo> offered, std::vector<DeviceInfo>& chosen) {
  const auto earlier = std::ssize(chosen);
  for (const DeviceInfo& device : offered) {
    const bool is_known = device.memory_pool.starts_with("pci:") &&
                          std::any_of(chosen.begin(), chosen.begin() + earlier, [&](const DeviceInfo& other) {
                            return other.memory_pool == device.memory_pool;
                          });
    if (device.automatic && !is_known) chosen.push_back(device);
  }
}

}  // namespace keel
