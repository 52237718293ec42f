// The stand-in for cuBLAS.

#include <cublas_v2.h>

#include <bit>

#include "blocks.h"
#include "machine.h"

using namespace keel::standin;

namespace {

constexpr Codes<cublasStatus_t> kBlasCodes{CUBLAS_STATUS_INVALID_VALUE, CUBLAS_STATUS_ALLOC_FAILED};

struct BlasHandle : Object {
  cudaStream_t stream = nullptr;
};

/// Counted by columns.
struct Matrix {
  const void* address;
  cudaDataType type;
  int rows;
  int columns;
  int pitch;

  std::byte* bytes(const Card& card) const {
    require(rows > 0 && columns > 0 && pitch >= rows, "a size or a pitch is not valid");
    require(std::bit_cast<CUdeviceptr>(address) % 16 == 0 && pitch % 8 == 0, "tensor cores would be slow");
    const std::size_t values = static_cast<std::size_t>(columns - 1) * pitch + rows;
    return card_bytes(card, std::bit_cast<CUdeviceptr>(address), values * (type == CUDA_R_32F ? 4 : 2));
  }
  float at(const std::byte* start, std::size_t row, std::size_t column) const {
    if (type == CUDA_R_32F) return reinterpret_cast<const float*>(start)[column * pitch + row];
    const std::uint16_t bits = reinterpret_cast<const std::uint16_t*>(start)[column * pitch + row];
    return type == CUDA_R_16F ? float_of_f16(bits) : std::bit_cast<float>(std::uint32_t{bits} << 16);
  }
};

void multiply(const Card& card, const Matrix& a, const Matrix& b, const Matrix& c, float alpha) {
  const std::byte* a_bytes = a.bytes(card);
  const std::byte* b_bytes = b.bytes(card);
  auto* sums = reinterpret_cast<float*>(c.bytes(card));
  for (int column = 0; column < c.columns; ++column, sums += c.pitch) {
    std::fill_n(sums, c.rows, 0.0F);
    for (int k = 0; k < b.rows; ++k) {
      const float factor = alpha * b.at(b_bytes, k, column);
      for (int row = 0; row < c.rows; ++row) sums[row] += a.at(a_bytes, row, k) * factor;
    }
  }
}

}  // namespace

cublasStatus_t cublasCreate(cublasHandle_t* handle) {
  return call(kBlasCodes, __func__, Effect::kAny, [&] {
    if (Machine::current().sticky != CUDA_SUCCESS) return CUBLAS_STATUS_NOT_INITIALIZED;
    *handle = machine().adopt<cublasHandle_t>(std::make_shared<BlasHandle>(), Machine::current());
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasDestroy(cublasHandle_t handle) {
  return call(kBlasCodes, __func__, Effect::kFrees, [&] {
    machine().find_own<BlasHandle>(handle);
    machine().destroy<BlasHandle>(handle);
    return CUBLAS_STATUS_SUCCESS;
  });
}

cublasStatus_t cublasSetStream(cublasHandle_t handle, cudaStream_t stream) {
  return call(kBlasCodes, __func__, Effect::kAny, [&] {
    machine().find_own<BlasHandle>(handle).stream = stream;
    return CUBLAS_STATUS_SUCCESS;
  });
}

const char* cublasGetStatusName(cublasStatus_t status) {
  return status == CUBLAS_STATUS_ALLOC_FAILED ? "CUBLAS_STATUS_ALLOC_FAILED" : "another status";
}

cublasStatus_t cublasGemmEx(cublasHandle_t handle, cublasOperation_t a_form, cublasOperation_t b_form, int m,
                            int n, int k, const void* alpha, const void* a, cudaDataType a_type, int a_pitch,
                            const void* b, cudaDataType b_type, int b_pitch, const void* beta, void* c,
                            cudaDataType c_type, int c_pitch, cublasComputeType_t sum_type,
                            cublasGemmAlgo_t algorithm) {
  return call(kBlasCodes, __func__, Effect::kAny, [&] {
    const Card& card = Machine::current();
    if (card.sticky != CUDA_SUCCESS) return CUBLAS_STATUS_EXECUTION_FAILED;
    auto& stream = machine().find_own<Stream>(machine().find_own<BlasHandle>(handle).stream);
    require(a_form == CUBLAS_OP_N && b_form == CUBLAS_OP_N && *static_cast<const float*>(beta) == 0 &&
                sum_type == CUBLAS_COMPUTE_32F && algorithm == CUBLAS_GEMM_DEFAULT && !stream.captured,
            "the stand-in lacks this form of product");
    const bool has_bf16 = machine().settings.capability >= 80;
    if (a_type != b_type || c_type != CUDA_R_32F ||
        (a_type != CUDA_R_32F && a_type != CUDA_R_16F && (a_type != CUDA_R_16BF || !has_bf16)))
      return CUBLAS_STATUS_NOT_SUPPORTED;
    const std::array<Matrix, 3> all = {
        {{a, a_type, m, k, a_pitch}, {b, b_type, k, n, b_pitch}, {c, c_type, m, n, c_pitch}}};
    for (const Matrix& matrix : all) matrix.bytes(card);
    stream.add({[&card, all, factor = *static_cast<const float*>(alpha)] {
      multiply(card, all[0], all[1], all[2], factor);
    }});
    return CUBLAS_STATUS_SUCCESS;
  });
}
