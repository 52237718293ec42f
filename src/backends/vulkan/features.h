#pragma once

#include <vector>

#include "backends/vulkan/hardware.h"

// The extensions, features and properties that Keel asks a driver about, and those that it turns on.

namespace keel::vulkan {

/// What a device of Vulkan 1.2 or later has.
class Capabilities {
 public:
  explicit Capabilities(VkPhysicalDevice handle);

  bool has(std::string_view extension) const;
  /// The name of a feature without which no kernel runs, or nothing.
  std::string_view missing_feature() const;
  std::uint64_t largest_buffer() const;
  bool has_subgroup_sums() const;
  bool has_integer_dot() const { return dot_features_.shaderIntegerDotProduct != 0; }
  /// Fills in a shape of cooperative matrices that the kernel can use. Returns false if there is none.
  bool choose_matrices(Constants& constants) const;

  VkPhysicalDeviceVulkan11Properties core11{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_1_PROPERTIES};
  // NOLINTNEXTLINE(bugprone-invalid-enum-default-initialization): the driver fills it in.
  VkPhysicalDeviceVulkan12Properties core12{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_PROPERTIES};
  VkPhysicalDevicePCIBusInfoPropertiesEXT pci{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_PCI_BUS_INFO_PROPERTIES_EXT};
  VkPhysicalDeviceShaderIntegerDotProductProperties integer_dot{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_PROPERTIES};

 private:
  VkPhysicalDevice handle_;
  std::vector<VkExtensionProperties> extensions_;
  VkPhysicalDeviceMaintenance4Properties buffers_{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_MAINTENANCE_4_PROPERTIES};
  VkPhysicalDeviceVulkan12Features features_{.sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_VULKAN_1_2_FEATURES};
  VkPhysicalDeviceShaderIntegerDotProductFeatures dot_features_{
      .sType = VK_STRUCTURE_TYPE_PHYSICAL_DEVICE_SHADER_INTEGER_DOT_PRODUCT_FEATURES};
};

/// Makes a device with one queue, and with only the features that the hardware's abilities need.
VkResult create_device(const Hardware& hardware, VkDevice* device);

}  // namespace keel::vulkan
