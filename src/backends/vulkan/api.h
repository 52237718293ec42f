#pragma once

#define VK_NO_PROTOTYPES
#include <vulkan/vulkan_core.h>

#include <string_view>
#include <vector>

#include "base/errors.h"

// clang-format off
#define KEEL_VULKAN_FUNCTIONS(X)                                                                           \
  X(vkEnumeratePhysicalDevices) X(vkEnumerateDeviceExtensionProperties) X(vkGetPhysicalDeviceProperties)   \
  X(vkGetPhysicalDeviceProperties2) X(vkGetPhysicalDeviceFeatures2)                                        \
  X(vkGetPhysicalDeviceMemoryProperties2) X(vkGetPhysicalDeviceQueueFamilyProperties)                      \
  X(vkGetDeviceProcAddr) X(vkCreateDevice) X(vkDestroyDevice) X(vkGetDeviceQueue) X(vkQueueSubmit)         \
  X(vkQueueWaitIdle) X(vkCreateFence) X(vkDestroyFence) X(vkResetFences) X(vkGetFenceStatus)               \
  X(vkWaitForFences) X(vkGetBufferDeviceAddress) X(vkCreateShaderModule) X(vkDestroyShaderModule)          \
  X(vkCreatePipelineCache) X(vkDestroyPipelineCache) X(vkGetPipelineCacheData)                             \
  X(vkCreateComputePipelines) X(vkDestroyPipeline) X(vkCreatePipelineLayout) X(vkDestroyPipelineLayout)    \
  X(vkCreateDescriptorSetLayout) X(vkDestroyDescriptorSetLayout) X(vkCreateDescriptorPool)                 \
  X(vkDestroyDescriptorPool) X(vkAllocateDescriptorSets) X(vkUpdateDescriptorSets) X(vkCreateCommandPool)  \
  X(vkDestroyCommandPool) X(vkAllocateCommandBuffers) X(vkBeginCommandBuffer) X(vkEndCommandBuffer)        \
  X(vkResetCommandBuffer) X(vkCmdBindPipeline) X(vkCmdBindDescriptorSets) X(vkCmdPushConstants)            \
  X(vkCmdDispatch) X(vkCmdPipelineBarrier) X(vkCmdCopyBuffer) X(vkCmdFillBuffer) X(vkCmdUpdateBuffer)
// clang-format on

namespace keel::vulkan {

// NOLINTBEGIN(readability-identifier-naming): the members keep their functions' names.
/// The process's one instance, and the loader's functions.
struct Api {
  VkInstance instance = nullptr;
  PFN_vkGetInstanceProcAddr vkGetInstanceProcAddr = nullptr;
#define KEEL_DECLARE(name) PFN_##name name = nullptr;
  KEEL_VULKAN_FUNCTIONS(KEEL_DECLARE)
#undef KEEL_DECLARE
};
// NOLINTEND(readability-identifier-naming)

/// Opens the loader and makes the instance, unless that has been done. Says what is missing if it cannot.
Status load_api();
/// After `load_api` has succeeded.
const Api& api();

/// The status for what a function has returned: kUnavailable if the device is lost.
Status status_of(VkResult code, std::string_view action) noexcept;

/// Calls a function that first counts its items and then gives them. Empty if it fails.
template <class Item, class Function>
std::vector<Item> enumerate(Function function, const Item& blank = {}) {
  std::uint32_t count = 0;
  if (function(&count, nullptr) < VK_SUCCESS) return {};
  std::vector<Item> items(count, blank);
  items.resize(count == 0 || function(&count, items.data()) < VK_SUCCESS ? 0 : count);
  return items;
}

/// Adds a struct to the chain of another.
template <class Head, class Link>
void chain(Head& head, Link& link) {
  link.pNext = const_cast<void*>(head.pNext);
  head.pNext = &link;
}

}  // namespace keel::vulkan
