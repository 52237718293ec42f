#include "backends/vulkan/features.h"

#include <algorithm>

namespace keel::vulkan {
namespace {

#if KEEL_HAS_COOPERATIVE_MATRICES
/// The features that cooperative_matmul.glsl needs beyond those of Vulkan 1.2. It must know the size of its
/// subgroups.
struct MatrixFeatures {
  MatrixFeatures(VkBool32 value, auto& head) {
    matrices.cooperativeMatrix = sizes.subgroupSizeControl = sizes.computeFullSubgroups = value;
    chain(head, matrices);
    chain(head, sizes);
  }

  VkPhysicalDeviceCooperativeMatrixFeaturesKHR matrices{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_COOPERATIVE_MATRIX_FEATURES_KHR};
  VkPhysicalDeviceSubgroupSizeControlFeatures sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_FEATURES};
};

bool suits_the_kernel(const VkCooperativeMatrixPropertiesKHR& shape) {
  const auto divides = [](U32 size) { return size == 8 || size == 16; };
  return shape.AType == VK_COMPONENT_TYPE_FLOAT16_KHR && shape.BType == VK_COMPONENT_TYPE_FLOAT16_KHR &&
         shape.CType == VK_COMPONENT_TYPE_FLOAT32_KHR && shape.ResultType == VK_COMPONENT_TYPE_FLOAT32_KHR &&
         shape.scope == VK_SCOPE_SUBGROUP_KHR && shape.saturatingAccumulation == VK_FALSE &&
         divides(shape.MSize) && divides(shape.NSize) && divides(shape.KSize);
}
#endif

}  // namespace

Capabilities::Capabilities(VkPhysicalDevice handle)
    : handle_(handle),
      extensions_(enumerate<VkExtensionProperties>([&](U32* count, VkExtensionProperties* items) {
        return api().vkEnumerateDeviceExtensionProperties(handle_, nullptr, count, items);
      })) {
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  chain(properties, core11);
  chain(properties, core12);
  chain(features, features_);
  if (has(VK_EXT_PCI_BUS_INFO_EXTENSION_NAME)) chain(properties, pci);
  if (has(VK_KHR_MAINTENANCE_4_EXTENSION_NAME)) chain(properties, buffers_);
  if (has(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME)) {
    chain(properties, integer_dot);
    chain(features, dot_features_);
  }
  api().vkGetPhysicalDeviceProperties2(handle, &properties);
  api().vkGetPhysicalDeviceFeatures2(handle, &features);
}

bool Capabilities::has(std::string_view extension) const {
  return std::ranges::any_of(
      extensions_, [&](const VkExtensionProperties& each) { return each.extensionName == extension; });
}

std::string_view Capabilities::missing_feature() const {
  if (features_.bufferDeviceAddress == VK_FALSE) return "bufferDeviceAddress";
  if (features_.uniformBufferStandardLayout == VK_FALSE) return "uniformBufferStandardLayout";
  return core12.shaderSignedZeroInfNanPreserveFloat32 == VK_FALSE ? "shaderSignedZeroInfNanPreserveFloat32"
                                                                  : "";
}

std::uint64_t Capabilities::largest_buffer() const {
  return buffers_.maxBufferSize != 0 ? buffers_.maxBufferSize : UINT64_MAX;
}

bool Capabilities::has_subgroup_sums() const {
  return (core11.subgroupSupportedOperations & VK_SUBGROUP_FEATURE_ARITHMETIC_BIT) != 0 &&
         (core11.subgroupSupportedStages & VK_SHADER_STAGE_COMPUTE_BIT) != 0;
}

bool Capabilities::choose_matrices([[maybe_unused]] Constants& constants) const {
#if KEEL_HAS_COOPERATIVE_MATRICES
  const auto list = reinterpret_cast<PFN_vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR>(
      api().vkGetInstanceProcAddr(api().instance, "vkGetPhysicalDeviceCooperativeMatrixPropertiesKHR"));
  if (!has(VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME) || !has(VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME) ||
      list == nullptr)
    return false;
  VkPhysicalDeviceFeatures2 features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_FEATURES_2};
  MatrixFeatures own(VK_FALSE, features);  // NOLINT(misc-const-correctness): the driver fills it in.
  api().vkGetPhysicalDeviceFeatures2(handle_, &features);
  VkPhysicalDeviceProperties2 properties{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PROPERTIES_2};
  VkPhysicalDeviceSubgroupSizeControlProperties sizes{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SUBGROUP_SIZE_CONTROL_PROPERTIES};
  chain(properties, sizes);
  api().vkGetPhysicalDeviceProperties2(handle_, &properties);
  const U32 size = core11.subgroupSize;
  if ((own.matrices.cooperativeMatrix & own.sizes.subgroupSizeControl & own.sizes.computeFullSubgroups &
       features_.shaderFloat16 & features_.vulkanMemoryModel & features_.vulkanMemoryModelDeviceScope) == 0 ||
      (sizes.requiredSubgroupSizeStages & VK_SHADER_STAGE_COMPUTE_BIT) == 0 || size < 8 || size > kGroup ||
      size * sizes.maxComputeWorkgroupSubgroups < kGroup)
    return false;

  const auto shapes = enumerate<VkCooperativeMatrixPropertiesKHR>(
      [&](U32* count, VkCooperativeMatrixPropertiesKHR* items) { return list(handle_, count, items); },
      // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
      {.sType = VK_STRUCTURE_TYPE_COOPERATIVE_MATRIX_PROPERTIES_KHR});
  U32 largest = 0;
  for (const VkCooperativeMatrixPropertiesKHR& shape : shapes) {
    if (!suits_the_kernel(shape) || shape.MSize * shape.NSize * shape.KSize <= largest) continue;
    largest = shape.MSize * shape.NSize * shape.KSize;
    constants.subgroup_size = size;
    constants.matrix_uses = shape.MSize;
    constants.matrix_rows = shape.NSize;
    constants.matrix_depth = shape.KSize;
  }
  return largest != 0;
#else
  return false;
#endif
}

VkResult create_device(const Hardware& hardware, VkDevice* device) {
  const float priority = 0.5F;
  const VkDeviceQueueCreateInfo queue{.sType = VK_STRUCTURE_TYPE_DEVICE_QUEUE_CREATE_INFO,
                                      .queueFamilyIndex = hardware.queue_family,
                                      .queueCount = 1,
                                      .pQueuePriorities = &priority};
  VkDeviceCreateInfo request{
      .sType = VK_STRUCTURE_TYPE_DEVICE_CREATE_INFO, .queueCreateInfoCount = 1, .pQueueCreateInfos = &queue};
  VkPhysicalDeviceVulkan12Features features{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES,
                                            .uniformBufferStandardLayout = VK_TRUE,
                                            .bufferDeviceAddress = VK_TRUE};
  chain(request, features);
  std::vector<const char*> extensions;
  if (hardware.tells_budget) extensions.push_back(VK_EXT_MEMORY_BUDGET_EXTENSION_NAME);

  VkPhysicalDeviceShaderIntegerDotProductFeatures dot{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES,
      .shaderIntegerDotProduct = VK_TRUE};
  if (hardware.abilities.integer_dot) {
    extensions.push_back(VK_KHR_SHADER_INTEGER_DOT_PRODUCT_EXTENSION_NAME);
    chain(request, dot);
  }
#if KEEL_HAS_COOPERATIVE_MATRICES
  std::optional<MatrixFeatures> matrices;
  if (hardware.abilities.cooperative_matrices) {
    extensions.insert(extensions.end(), {VK_KHR_COOPERATIVE_MATRIX_EXTENSION_NAME,
                                         VK_EXT_SUBGROUP_SIZE_CONTROL_EXTENSION_NAME});
    matrices.emplace(VK_TRUE, request);
    features.shaderFloat16 = features.vulkanMemoryModel = VK_TRUE;
    features.vulkanMemoryModelDeviceScope = VK_TRUE;
  }
#endif
  request.enabledExtensionCount = static_cast<U32>(extensions.size());
  request.ppEnabledExtensionNames = extensions.data();
  return api().vkCreateDevice(hardware.handle, &request, nullptr, device);
}

}  // namespace keel::vulkan
