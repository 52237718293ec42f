#include "backends/opencl/api.h"

#include <mutex>

#include "base/errors.h"
#include "os/shared_library.h"

namespace keel::opencl {
namespace {

Api functions;

Status bind_functions() {
  const Result<SharedLibrary> library = SharedLibrary::open({"libOpenCL.so.1", "libOpenCL.so"});
  if (!library.ok()) {
    return error(library.status().code(),
                 "there is no OpenCL loader ({}). Install one, such as ocl-icd-libopencl1.",
                 library.status().message());
  }
#define KEEL_BIND(name) KEEL_TRY(library->bind(#name, functions.name));
  KEEL_OPENCL_FUNCTIONS(KEEL_BIND)
#undef KEEL_BIND
  return {};
}

}  // namespace

Status load_api() {
  static std::mutex mutex;
  static bool loaded = false;
  const std::lock_guard lock(mutex);
  if (!loaded) KEEL_TRY(bind_functions());
  loaded = true;
  return {};
}

const Api& api() { return functions; }

Status check(cl_int code, std::string_view action) {
  switch (code) {
    case CL_SUCCESS: return {};
    case CL_MEM_OBJECT_ALLOCATION_FAILURE:
    case CL_OUT_OF_HOST_MEMORY:
    case CL_INVALID_BUFFER_SIZE:
      return error(
          StatusCode::kOutOfMemory,
          "out of memory: the driver cannot {} (OpenCL error {}). Set memory= to what the device has "
          "free, or use a smaller model or context.",
          action, code);
    case CL_OUT_OF_RESOURCES:  // Drivers also say this when a kernel has failed, or the GPU was reset.
      return error(
          StatusCode::kInternal,
          "the driver cannot {}: a kernel has failed, or the device lacks some resource (OpenCL error {})",
          action, code);
    default: return error(StatusCode::kInternal, "the driver cannot {} (OpenCL error {})", action, code);
  }
}

}  // namespace keel::opencl
