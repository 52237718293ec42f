// The driver of a build without nvcc, which only says so.

#include "backends/cuda/driver.h"

namespace keel::cuda {
namespace {

Status not_built() {
  return {StatusCode::kUnsupported, "Keel was built without CUDA. Put nvcc on the PATH, and build it again."};
}

}  // namespace

bool Driver::may_have_automatic_devices() const { return false; }
Result<std::vector<DeviceInfo>> Driver::list() const { return not_built(); }
Result<std::unique_ptr<backend::Device>> Driver::open(const DeviceSpec& /*spec*/) const {
  return not_built();
}

}  // namespace keel::cuda
