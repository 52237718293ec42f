#pragma once

#include <algorithm>
#include <span>

#include "device/memory_budget.h"
#include "keel/device/device_types.h"

namespace keel {

/// Whether a GPU is, or may be, one that has been chosen already, through another driver or platform.
inline bool is_chosen(const DeviceInfo& device, std::span<const DeviceInfo> chosen) {
  const auto is_guess = [](const DeviceInfo& each) {
    return each.location.starts_with(detail::kGuessedLocation);
  };
  const auto is_card = [](const DeviceInfo& each) {
    return !each.location.empty() && each.location != detail::kIntegratedLocation;
  };
  return !device.location.empty() && std::ranges::any_of(chosen, [&](const DeviceInfo& other) {
    return other.location == device.location ||
           (is_card(device) && is_card(other) && is_guess(device) != is_guess(other));
  });
}

}  // namespace keel
