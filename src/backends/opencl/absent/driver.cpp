// The driver of a build without OpenCL's headers, which only says so.

#include "backends/opencl/driver.h"

#include "base/no_destructor.h"
#include "device/absent_driver.h"

namespace keel::opencl {

const backend::Driver& driver() {
  static const NoDestructor<const backend::AbsentDriver> instance(
      "opencl", "Keel was built without OpenCL. Install opencl-c-headers, and build it again.");
  return *instance;
}

}  // namespace keel::opencl
