#include "poses.h"

#include <algorithm>
#include <vector>

namespace keel::shim {
namespace {

template <class Struct>
Struct* find_in(void* head, VkStructureType type) {
  auto* link = static_cast<VkBaseOutStructure*>(head);
  while (link != nullptr && link->sType != type) link = link->pNext;
  return reinterpret_cast<Struct*>(link);
}

void change(VkPhysicalDeviceProperties& device) {
  if (poses_as("card")) device.deviceType = VK_PHYSICAL_DEVICE_TYPE_DISCRETE_GPU;
  if (poses_as("integrated")) device.deviceType = VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU;
  if (poses_as("old")) device.apiVersion = VK_API_VERSION_1_1;
  if (!poses_as("minimal")) return;
  // These are from the table "Required Limits".
  device.apiVersion = VK_API_VERSION_1_2;
  VkPhysicalDeviceLimits& limits = device.limits;
  limits.maxComputeSharedMemorySize = limits.maxUniformBufferRange = 16384;
  limits.maxComputeWorkGroupInvocations = limits.maxComputeWorkGroupSize[0] =
      limits.maxComputeWorkGroupSize[1] = 128;
  limits.maxComputeWorkGroupSize[2] = 64;
  std::ranges::fill(limits.maxComputeWorkGroupCount, 65535);
  limits.maxPushConstantsSize = 128;
  limits.maxStorageBufferRange = 1 << 27;
  limits.maxMemoryAllocationCount = 4096;
  limits.maxBoundDescriptorSets = limits.maxPerStageDescriptorStorageBuffers = 4;
  limits.maxDescriptorSetUniformBuffersDynamic = 8;
  limits.minUniformBufferOffsetAlignment = limits.minStorageBufferOffsetAlignment =
      limits.nonCoherentAtomSize = 256;
}

void change(VkPhysicalDeviceProperties2& device) {
  change(device.properties);
  if (!poses_as("minimal")) return;
  if (auto* core = find_in<VkPhysicalDeviceVulkan11Properties>(
          &device, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES)) {
    core->subgroupSupportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
    core->maxMemoryAllocationSize = 1 << 30;
  }
  if (auto* own = find_in<VkPhysicalDeviceSubgroupProperties>(
          &device, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_PROPERTIES))
    own->supportedOperations = VK_SUBGROUP_FEATURE_BASIC_BIT;
}

void change(VkPhysicalDeviceMemoryProperties& memory) {
  if (poses_as("card")) memory.memoryHeaps[0].size = 256 << 20;
}

void change(VkPhysicalDeviceMemoryProperties2& memory) {
  change(memory.memoryProperties);
  auto* budget = find_in<VkPhysicalDeviceMemoryBudgetPropertiesEXT>(
      &memory, VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MEMORY_BUDGET_PROPERTIES_EXT);
  if (budget == nullptr || !poses_as("card")) return;
  budget->heapUsage[0] = 0;  // Lavapipe counts all that the machine uses.
  budget->heapBudget[0] = (poses_as("crowded") ? 64 : 256) << 20;
}

template <class Answer>
struct Describing {
  static inline void (*real)(VkPhysicalDevice, Answer*) = nullptr;

  static void call(VkPhysicalDevice device, Answer* answer) {
    real(device, answer);
    change(*answer);
  }
  static PFN_vkVoidFunction wrap(PFN_vkVoidFunction function) {
    real = reinterpret_cast<decltype(real)>(function);
    return reinterpret_cast<PFN_vkVoidFunction>(call);
  }
};

PFN_vkEnumerateDeviceExtensionProperties real_extensions = nullptr;

VkResult extensions(VkPhysicalDevice device, const char* layer, std::uint32_t* count,
                    VkExtensionProperties* items) {
  std::vector<VkExtensionProperties> all(1000);
  auto size = static_cast<std::uint32_t>(all.size());
  real_extensions(device, layer, &size, all.data());
  all.resize(poses_as("minimal") ? 0 : size);
  // Older versions of lavapipe tell no budget.
  const auto is_budget = [](const VkExtensionProperties& each) {
    return each.extensionName == std::string_view(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);
  };
  if (poses_as("card") && std::ranges::none_of(all, is_budget))
    all.push_back({VK_EXT_MEMORY_BUDGET_EXTENSION_NAME, 1});
  *count = std::min(items != nullptr ? *count : UINT32_MAX, static_cast<std::uint32_t>(all.size()));
  if (items != nullptr) std::copy_n(all.begin(), *count, items);
  return VK_SUCCESS;
}

PFN_vkCreateDevice real_create = nullptr;

/// A card is made without the extensions that it may only have posed with.
VkResult create(VkPhysicalDevice physical, const VkDeviceCreateInfo* request,
                const VkAllocationCallbacks* callbacks, VkDevice* device) {
  VkDeviceCreateInfo own = *request;
  if (poses_as("card")) own.enabledExtensionCount = 0;
  return real_create(physical, &own, callbacks, device);
}

}  // namespace

PFN_vkVoidFunction posing(std::string_view name, PFN_vkVoidFunction real) {
  if (name.ends_with("KHR")) name.remove_suffix(3);
  if (name == "vkGetPhysicalDeviceProperties") return Describing<VkPhysicalDeviceProperties>::wrap(real);
  if (name == "vkGetPhysicalDeviceProperties2") return Describing<VkPhysicalDeviceProperties2>::wrap(real);
  if (name == "vkGetPhysicalDeviceMemoryProperties")
    return Describing<VkPhysicalDeviceMemoryProperties>::wrap(real);
  if (name == "vkGetPhysicalDeviceMemoryProperties2")
    return Describing<VkPhysicalDeviceMemoryProperties2>::wrap(real);
  if (name == "vkCreateDevice") {
    real_create = reinterpret_cast<PFN_vkCreateDevice>(real);
    return reinterpret_cast<PFN_vkVoidFunction>(create);
  }
  if (name != "vkEnumerateDeviceExtensionProperties") return nullptr;
  real_extensions = reinterpret_cast<PFN_vkEnumerateDeviceExtensionProperties>(real);
  return reinterpret_cast<PFN_vkVoidFunction>(extensions);
}

}  // namespace keel::shim
