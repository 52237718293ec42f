#include "backends/cuda/api.h"

#include <mutex>

#include "os/shared_library.h"

namespace keel::cuda {
namespace {

Api driver_functions;

/// Machine code runs on any driver of the same major version.
constexpr int kLeastDriver = CUDA_VERSION / 1000 * 1000;

Status start_driver() {
  const Result<SharedLibrary> library = SharedLibrary::open({"libcuda.so.1"});
  if (!library.ok()) {
    return error(library.status().code(), "there is no NVIDIA driver ({}). Install one for CUDA {}.",
                 library.status().message(), kLeastDriver / 1000);
  }
  decltype(&cuDriverGetVersion) get_version = nullptr;
  KEEL_TRY(library->bind("cuDriverGetVersion", get_version));
  int version = 0;
  if (const CUresult code = get_version(&version); code != CUDA_SUCCESS)
    return error(StatusCode::kNotFound, "the NVIDIA driver does not tell its version (error {})", +code);
  if (version < kLeastDriver) {
    return error(
        StatusCode::kUnsupported,
        "the NVIDIA driver is too old: it is for CUDA {}.{}, and this build needs {}. Update the driver.",
        version / 1000, version % 1000 / 10, kLeastDriver / 1000);
  }
#define KEEL_QUOTED(name) #name
#define KEEL_BIND(name) KEEL_TRY(library->bind(KEEL_QUOTED(name), driver_functions.name));
  KEEL_CUDA_FUNCTIONS(KEEL_BIND)
#undef KEEL_BIND
#undef KEEL_QUOTED
  const CUresult code = api().cuInit(0);
  if (code == CUDA_ERROR_NO_DEVICE)
    return {StatusCode::kNotFound, "there is no NVIDIA card, or CUDA_VISIBLE_DEVICES hides them all"};
  return status_of(code, "start");
}

/// Those of which cuda.h says that every later call returns them too, and those of a card or a driver that is
/// gone.
bool is_sticky(CUresult code) {
  constexpr int kContained = 226;  // CUDA 12.0 has no names for these two.
  constexpr int kTensorMemoryLeak = 721;
  switch (+code) {
    case kContained:
    case kTensorMemoryLeak:
    case CUDA_ERROR_DEINITIALIZED:
    case CUDA_ERROR_ECC_UNCORRECTABLE:
    case CUDA_ERROR_NVLINK_UNCORRECTABLE:
    case CUDA_ERROR_ILLEGAL_ADDRESS:
    case CUDA_ERROR_LAUNCH_TIMEOUT:
    case CUDA_ERROR_CONTEXT_IS_DESTROYED:
    case CUDA_ERROR_ASSERT:
    case CUDA_ERROR_HARDWARE_STACK_ERROR:
    case CUDA_ERROR_ILLEGAL_INSTRUCTION:
    case CUDA_ERROR_MISALIGNED_ADDRESS:
    case CUDA_ERROR_INVALID_ADDRESS_SPACE:
    case CUDA_ERROR_INVALID_PC:
    case CUDA_ERROR_LAUNCH_FAILED:
    case CUDA_ERROR_MPS_CLIENT_TERMINATED:
    case CUDA_ERROR_EXTERNAL_DEVICE: return true;
    default: return false;
  }
}

}  // namespace

Status load_api() {
  static std::mutex mutex;
  static bool started = false;
  const std::lock_guard lock(mutex);
  if (!started) KEEL_TRY(start_driver());
  started = true;
  return {};
}

const Api& api() { return driver_functions; }

Status status_of(CUresult code, std::string_view action) noexcept {
  if (code == CUDA_SUCCESS) return {};
  const char* name = nullptr;
  if (api().cuGetErrorName(code, &name) != CUDA_SUCCESS) name = "unknown";
  if (code == CUDA_ERROR_OUT_OF_MEMORY) {
    return error(
        StatusCode::kOutOfMemory,
        "out of memory: the driver cannot {}. Close other programs on the card, or use a smaller model "
        "or context.",
        action);
  }
  if (is_sticky(code)) {
    return error(StatusCode::kUnavailable,
                 "the card is lost until this program starts again: {} ({}), when the driver was to {}", name,
                 +code, action);
  }
  return error(StatusCode::kInternal, "the driver cannot {}: {} ({})", action, name, +code);
}

}  // namespace keel::cuda
