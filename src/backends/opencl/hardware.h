#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "backends/opencl/api.h"
#include "keel/device/device_types.h"
#include "kernels/gpu/launch_list.h"

namespace keel::opencl {

inline constexpr std::size_t kLeastGroup = 8;

/// What a device can do, or as much of it as the user's options leave.
struct Hardware {
  cl_platform_id platform = nullptr;
  cl_device_id id = nullptr;
  std::string name;
  std::string platform_name;
  std::string identity;  ///< The names and versions of the platform, the device and the driver.
  bool is_host_processor = false;
  bool shares_host_memory = false;
  std::uint64_t memory = 0;
  std::string location;
  std::string driver_version;

  gpu::Limits limits;
  std::size_t max_group = 0;
  std::size_t vector = 4;  ///< The rows of a weight that one work-item takes.
  bool fma = false;
  bool fp16 = false;
  bool subgroups = false;
  std::string subgroup_language;  ///< The build option without which there are none, if any.
  bool disk_cache = true;
};

/// The usable devices of all platforms, with the host's processor last; or why there are none.
Result<std::vector<Hardware>> find_hardware();

/// Whether a driver is installed that is not known to offer only the host's processor. Loads none.
bool may_have_accelerators();

/// Applies the options of a spec, which can only take abilities away.
Status apply_options(const DeviceSpec& spec, Hardware& hardware);

DeviceInfo describe(const Hardware& hardware, std::size_t index);

}  // namespace keel::opencl
