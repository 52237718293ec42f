#pragma once

#include <cstddef>
#include <cstdint>

// libzdnn's types, declared apart from the backend's so that a mistake in either shows.

namespace zdnn_model {

using Status = std::uint32_t;
inline constexpr Status kOk = 0;
inline constexpr Status kRangeViolation = 0x00020001;
inline constexpr Status kInvalidShape = 0x00040001;
inline constexpr Status kInvalidLayout = 0x00040002;
inline constexpr Status kInvalidType = 0x00040003;
inline constexpr Status kUnavailableFunction = 0x000C0002;
inline constexpr Status kBadOperation = 0x000CF000;
inline constexpr Status kAllocationFailure = 0x00100001;
inline constexpr Status kInvalidBuffer = 0x00100002;
inline constexpr Status kConvertFailure = 0x00100003;
inline constexpr Status kInvalidState = 0x00100004;
inline constexpr Status kUnsupportedException = 0x00100005;

enum Layout : std::uint32_t { k1D = 0, k2D = 1, k2DS = 2, k3D = 3, k3DS = 4, k4D = 6, kNhwc = 8 };
enum Type : std::uint32_t { kDlFloat16 = 0, kBFloat = 253, kFp16 = 254, kFp32 = 255 };

struct Desc {
  Layout layout;
  std::uint32_t format;
  Type type;
  std::uint32_t dim4, dim3, dim2, dim1;
};
static_assert(sizeof(Desc) == 28 && offsetof(Desc, type) == 8 && offsetof(Desc, dim4) == 12 &&
              offsetof(Desc, dim1) == 24);

struct Tensor {
  Desc* host;
  Desc* sticks;
  std::uint64_t buffer_size;
  void* buffer;
  bool is_transformed;
  char reserved[3];
  float rec_scale, offset;
  char reserved2[20];
};
static_assert(sizeof(Tensor) == 64 && offsetof(Tensor, buffer_size) == 16 && offsetof(Tensor, buffer) == 24 &&
              offsetof(Tensor, is_transformed) == 32 && offsetof(Tensor, rec_scale) == 36 &&
              offsetof(Tensor, reserved2) == 44);

}  // namespace zdnn_model

extern "C" {
void zdnn_init_pre_transformed_desc(zdnn_model::Layout layout, zdnn_model::Type type, zdnn_model::Desc* host,
                                    ...);
zdnn_model::Status zdnn_generate_transformed_desc(const zdnn_model::Desc* host, zdnn_model::Desc* sticks);
std::uint64_t zdnn_getsize_ztensor(const zdnn_model::Desc* sticks);
void zdnn_init_ztensor(zdnn_model::Desc* host, zdnn_model::Desc* sticks, zdnn_model::Tensor* tensor);
zdnn_model::Status zdnn_allochelper_ztensor(zdnn_model::Tensor* tensor);
zdnn_model::Status zdnn_init_ztensor_with_malloc(zdnn_model::Desc* host, zdnn_model::Desc* sticks,
                                                 zdnn_model::Tensor* tensor);
zdnn_model::Status zdnn_free_ztensor_buffer(const zdnn_model::Tensor* tensor);
void zdnn_reset_ztensor(zdnn_model::Tensor* tensor);
zdnn_model::Status zdnn_transform_ztensor(zdnn_model::Tensor* tensor, ...);
zdnn_model::Status zdnn_transform_ztensor_with_saturation(zdnn_model::Tensor* tensor, ...);
zdnn_model::Status zdnn_transform_origtensor(const zdnn_model::Tensor* tensor, void* out);
zdnn_model::Status zdnn_matmul_op(const zdnn_model::Tensor* a, const zdnn_model::Tensor* b,
                                  const zdnn_model::Tensor* c, std::uint32_t op, zdnn_model::Tensor* out);
zdnn_model::Status zdnn_matmul_transpose_op(const zdnn_model::Tensor* a, const zdnn_model::Tensor* b,
                                            const zdnn_model::Tensor* c, bool transpose_a, bool transpose_b,
                                            std::uint32_t op, zdnn_model::Tensor* out);

// What only the model has. A process starts with the profile in ZDNN_MODEL_PROFILE, and with
// ZDNN_MODEL_REPORT set it prints its counters when it ends.

/// "z16", "z17", "tiny", "absent", or "coarse": a z16 that rounds its sums on the way. Clears the counters.
void keel_model_reset(const char* profile);
/// The calls of a function, by its name; or "live", "peak", "bytes_transformed", "matrices_transformed" (into
/// the library's own memory), "repeats" (into such memory once more) or "misuse".
std::uint64_t keel_model_count(const char* name);
/// Makes call number `call` of the function, counted from now and from 1, do nothing but return `status`.
void keel_model_inject(const char* function, std::uint64_t call, zdnn_model::Status status);
}
