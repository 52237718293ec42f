#pragma once

#include <mutex>

#include "backends/cuda/context.h"
#include "kernels/cuda/parameters.h"

namespace keel::cuda {

/// The part of cublas_api.h that is used, so that a build needs only nvcc's own headers.
struct BlasApi {
  struct Handle;
  static constexpr int kNotInitialized = 1;
  static constexpr int kAllocationFailed = 3;
  static constexpr int kAsStored = 0;
  static constexpr int kF32 = 0;
  static constexpr int kF16 = 2;
  static constexpr int kBF16 = 14;
  static constexpr int kSumInF32 = 68;
  static constexpr int kAnyAlgorithm = -1;

  int (*create)(Handle**) = nullptr;
  int (*destroy)(Handle*) = nullptr;
  int (*set_stream)(Handle*, CUstream) = nullptr;
  const char* (*status_name)(int) = nullptr;
  int (*gemm)(Handle*, int a_form, int b_form, int m, int n, int k, const void* alpha, const void* a,
              int a_type, int a_pitch, const void* b, int b_type, int b_pitch, const void* beta, void* c,
              int c_type, int c_pitch, int sum_type, int algorithm) = nullptr;

  static Result<BlasApi> load();
};

/// cuBLAS on one card, for any thread. The context must be current in every call.
class Blas {
 public:
  Blas(Context& context, const BlasApi& api) : context_(context), api_(api) {}
  Blas(const Blas&) = delete;
  Blas& operator=(const Blas&) = delete;
  ~Blas();

  /// Starting takes time and memory, so it waits until a program needs it.
  Status start();
  /// Queues what a launch of kGemm stands for.
  Status multiply(CUstream stream, const Parameters& parameters);

 private:
  Status check(int code, std::string_view action) const;

  Context& context_;
  BlasApi api_;
  std::mutex mutex_;
  BlasApi::Handle* handle_ = nullptr;
};

}  // namespace keel::cuda
