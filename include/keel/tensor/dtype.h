#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace keel {

/// Element and block types. The values are GGUF's ids, and append-only.
///
/// A tensor's *canonical bytes* are its rows in order, each a run of GGUF blocks, with multi-byte
/// fields in the host's byte order.
enum class DType : std::uint16_t {
  kF32 = 0,
  kF16 = 1,
  kQ4_0 = 2,
  kQ4_1 = 3,
  kQ5_0 = 6,
  kQ5_1 = 7,
  kQ8_0 = 8,
  kQ2_K = 10,
  kQ3_K = 11,
  kQ4_K = 12,
  kQ5_K = 13,
  kQ6_K = 14,
  kIQ4_NL = 20,
  kIQ4_XS = 23,
  kI32 = 26,
  kBF16 = 30,
  kMXFP4 = 39,
};

struct DTypeInfo {
  DType dtype;
  std::string_view name;    ///< Such as "Q4_K".
  std::int64_t block_size;  ///< Values in one block; 1 for element types.
  std::size_t block_bytes;
};

/// Every type, in id order.
std::span<const DTypeInfo> all_dtypes() noexcept;

/// A value outside the enumeration gives the name "unknown" and `block_bytes` 0.
const DTypeInfo& info(DType dtype) noexcept;

std::optional<DType> dtype_from_id(std::uint32_t id) noexcept;
/// Ignores case.
std::optional<DType> dtype_from_name(std::string_view name) noexcept;

inline bool is_quantized(DType dtype) noexcept { return info(dtype).block_size > 1; }
/// F32, F16 or BF16.
constexpr bool is_float(DType dtype) noexcept {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}

/// The size of `count` consecutive values, which must be whole blocks.
inline std::size_t bytes_of(DType dtype, std::int64_t count) noexcept {
  const DTypeInfo& type = info(dtype);
  return static_cast<std::size_t>(count / type.block_size) * type.block_bytes;
}

}  // namespace keel
