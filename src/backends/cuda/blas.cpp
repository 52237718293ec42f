#include "backends/cuda/blas.h"

#include "kernels/gpu/lowering.h"
#include "os/shared_library.h"

namespace keel::cuda {

Result<BlasApi> BlasApi::load() {
  const std::string name = fmt::format("libcublas.so.{}", CUDA_VERSION / 1000);
  KEEL_ASSIGN(const SharedLibrary library, SharedLibrary::open({name.c_str()}));
  BlasApi api;
  KEEL_TRY(library.bind("cublasCreate_v2", api.create));
  KEEL_TRY(library.bind("cublasDestroy_v2", api.destroy));
  KEEL_TRY(library.bind("cublasSetStream_v2", api.set_stream));
  KEEL_TRY(library.bind("cublasGetStatusName", api.status_name));
  KEEL_TRY(library.bind("cublasGemmEx", api.gemm));
  return api;
}

Blas::~Blas() {
  if (handle_ != nullptr) context_.release([this] { return check(api_.destroy(handle_), "end"); });
}

Status Blas::check(int code, std::string_view action) const {
  if (code == 0) return {};
  KEEL_TRY(context_.ping());  // cuBLAS does not tell a sticky error from others.
  // It reports a lack of memory at its start as a failure to initialise.
  if (code == BlasApi::kAllocationFailed || code == BlasApi::kNotInitialized) {
    return error(StatusCode::kOutOfMemory,
                 "out of memory: cuBLAS cannot {} ({}). Use a smaller model or context, or set cublas=0.",
                 action, api_.status_name(code));
  }
  return error(StatusCode::kInternal, "cuBLAS cannot {}: {}", action, api_.status_name(code));
}

Status Blas::start() {
  const std::lock_guard lock(mutex_);
  if (handle_ != nullptr) return {};
  BlasApi::Handle* handle = nullptr;
  KEEL_TRY(check(api_.create(&handle), "start"));
  handle_ = handle;
  return {};
}

// cuBLAS counts by columns, so it sees each matrix transposed, and is given b times a.
Status Blas::multiply(CUstream stream, const Parameters& parameters) {
  static constexpr float kOne = 1;
  static constexpr float kZero = 0;
  const gpu::Arguments& with = parameters.args;
  const auto start = [&](Place place) {
    return as_pointer(parameters.buffers[place] + (with.*gpu::kViews[place]).offset);
  };
  const int narrow = with.a.element == gpu::kElementF16 ? BlasApi::kF16 : BlasApi::kBF16;
  const int type = with.a.element == gpu::kElementF32 ? BlasApi::kF32 : narrow;
  const auto width = static_cast<int>(with.b.shape[3]);
  const auto depth = static_cast<int>(with.a.shape[3]);
  const std::lock_guard lock(mutex_);
  KEEL_TRY(check(api_.set_stream(handle_, stream), "choose a stream"));
  return check(
      api_.gemm(handle_, BlasApi::kAsStored, BlasApi::kAsStored, width, static_cast<int>(gpu::rows(with.a)),
                depth, &kOne, start(kB), type, width, start(kA), type, depth, &kZero, start(kResult),
                BlasApi::kF32, width, BlasApi::kSumInF32, BlasApi::kAnyAlgorithm),
      "multiply");
}

}  // namespace keel::cuda
