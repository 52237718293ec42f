#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>

namespace keel::shim {

bool poses_as(std::string_view word);

/// For a function that describes a device: one that calls `real` and then changes the answer to suit the
/// pose. For any other function, null.
PFN_vkVoidFunction posing(std::string_view name, PFN_vkVoidFunction real);

}  // namespace keel::shim
