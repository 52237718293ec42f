// The driver of a build without OpenCL's headers, which only says so.

#include "backends/opencl/driver.h"

#include "base/no_destructor.h"

namespace keel::opencl {
namespace {

class AbsentDriver final : public backend::Driver {
 public:
  std::string_view name() const override { return "opencl"; }
  Result<std::vector<DeviceInfo>> list() const override { return reason(); }
  Result<std::unique_ptr<backend::Device>> open(const DeviceSpec& /*spec*/) const override {
    return reason();
  }

 private:
  static Status reason() {
    return {StatusCode::kUnsupported,
            "Keel was built without OpenCL. Install opencl-c-headers, and build it again."};
  }
};

}  // namespace

const backend::Driver& driver() {
  static const NoDestructor<const AbsentDriver> instance;
  return *instance;
}

}  // namespace keel::opencl
