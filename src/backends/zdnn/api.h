#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "keel/base/status.h"

// The part of libzdnn's ABI that Keel uses. Version 1.0 has all of it but `zdnn_get_max_for_dim`.

namespace keel::zdnn {

using Code = std::uint32_t;  ///< zdnn_status

struct TensorDesc {
  std::uint32_t layout, format, type;
  std::uint32_t dim4, dim3, dim2, dim1;
};

struct ZTensor {
  TensorDesc* pre_transformed_desc;
  TensorDesc* transformed_desc;
  std::uint64_t buffer_size;
  void* buffer;
  bool is_transformed;
  std::array<char, 31> reserved;
};
static_assert(sizeof(TensorDesc) == 28 && (sizeof(void*) != 8 || sizeof(ZTensor) == 64));

/// The largest matrix that the accelerator takes.
struct Limits {
  std::int64_t rows = 0;
  std::int64_t columns = 0;
  std::uint64_t bytes = 0;
};

struct Api {
  /// Fails unless there are both a library and an accelerator, and says which is missing.
  static Result<Api> load(const char* library);

  /// For a call that must succeed.
  Status check(Code code, std::string_view function) const;
  /// For a call that converts or computes: false if a value was outside DLFLOAT16's range.
  Result<bool> in_range(Code code, std::string_view function) const;

  std::string version;
  Limits limits;

  const char* (*get_status_message)(Code) = nullptr;
  void (*init_pre_transformed_desc)(std::uint32_t layout, std::uint32_t type, TensorDesc*, ...) = nullptr;
  Code (*generate_transformed_desc)(const TensorDesc*, TensorDesc*) = nullptr;
  std::uint64_t (*getsize_ztensor)(const TensorDesc*) = nullptr;
  void (*init_ztensor)(TensorDesc*, TensorDesc*, ZTensor*) = nullptr;
  Code (*allochelper_ztensor)(ZTensor*) = nullptr;
  Code (*free_ztensor_buffer)(const ZTensor*) = nullptr;
  void (*reset_ztensor)(ZTensor*) = nullptr;
  Code (*transform_ztensor)(ZTensor*, ...) = nullptr;
  Code (*transform_origtensor)(const ZTensor*, void*) = nullptr;
  Code (*matmul_op)(const ZTensor* a, const ZTensor* b, const ZTensor* c, std::uint32_t op,
                    ZTensor* out) = nullptr;
};

}  // namespace keel::zdnn
