#pragma once

#include "keel/device/backend.h"

namespace keel::vulkan {

/// Every Vulkan 1.2 device that has buffer addresses. docs/vulkan.md lists the options.
const backend::Driver& driver();

}  // namespace keel::vulkan
