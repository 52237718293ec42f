#pragma once

#include <string>
#include <vector>

#include "backends/vulkan/api.h"
#include "keel/device/device_types.h"
#include "kernels/vulkan/lowering.h"

namespace keel::vulkan {

/// What a device can do, or as much of it as the user's options leave.
struct Hardware {
  VkPhysicalDevice handle = nullptr;
  VkPhysicalDeviceType type{};
  std::string name;
  std::string driver_name;
  std::string driver_version;
  std::string cache_identity;  ///< Changes whenever compiled pipelines may.
  std::string location;
  U32 queue_family = 0;
  U32 most_groups = 0;  ///< In one dispatch.
  bool tells_budget = false;
  /// `abilities` has them only if they are also fast.
  bool offers_integer_dot = false;
  bool offers_cooperative_matrices = false;

  Abilities abilities;
  Constants constants;
  /// The most work in one submission, as `work_of_group` counts it.
  std::size_t submission_work = 0;
  bool disk_cache = true;

  bool has_own_memory() const {
    return type != VK_PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU && type != VK_PHYSICAL_DEVICE_TYPE_CPU;
  }
};

/// The usable devices: cards, then integrated GPUs, then software drivers. Or why there are none.
Result<std::vector<Hardware>> find_hardware();

/// Whether the machine seems to have a GPU. Loads no driver.
bool may_have_gpus();

Status apply_options(const DeviceSpec& spec, Hardware& hardware);

DeviceInfo describe(const Hardware& hardware, std::size_t index);

}  // namespace keel::vulkan
