// The driver of a build without the shader compiler or the headers, which only says so.

#include "backends/vulkan/driver.h"

#include "base/no_destructor.h"
#include "device/absent_driver.h"

namespace keel::vulkan {

const backend::Driver& driver() {
  static const NoDestructor<const backend::AbsentDriver> instance(
      "vulkan", "Keel was built without Vulkan. " KEEL_VULKAN_ABSENCE);
  return *instance;
}

}  // namespace keel::vulkan
