#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

namespace keel {

/// The data type of a tensor. An *element type*, such as F16, stores each value by itself. A *block type*,
/// such as Q4_K, is quantized: it stores a fixed number of values together with the scales that they share.
/// The numbers are GGUF's type ids. They never change, and later versions of Keel may add more.
///
/// A tensor's *canonical bytes* are the form in which every device reads and writes it. The rows follow one
/// another, each row is a run of blocks as GGUF defines them, and multi-byte fields have the host's byte
/// order.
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
  kIQ2_XXS = 16,
  kIQ2_XS = 17,
  kIQ3_XXS = 18,
  kIQ1_S = 19,
  kIQ4_NL = 20,
  kIQ3_S = 21,
  kIQ2_S = 22,
  kIQ4_XS = 23,
  kI32 = 26,
  kIQ1_M = 29,
  kBF16 = 30,
  kTQ1_0 = 34,
  kTQ2_0 = 35,
  kMXFP4 = 39,
  kNVFP4 = 40,
  kQ1_0 = 41,
  kQ2_0 = 42,
  kF8_E4M3 = 43,
  /// An F32 scale and 64 values in E4M3. It holds the FP8 weights of a Hugging Face folder, and GGUF lacks
  /// it.
  kF8_B64 = 255,
};

/// The name and the block size of a type.
struct DTypeInfo {
  DType dtype;
  std::string_view name;    ///< Such as "Q4_K".
  std::int64_t block_size;  ///< The number of values in one block, which is 1 for an element type.
  std::size_t block_bytes;  ///< The number of bytes in one block.
};

/// Lists every type that Keel supports, in the order of their ids.
std::span<const DTypeInfo> all_dtypes() noexcept;

/// Describes a type. A value outside the enumeration gives the name "unknown" and `block_bytes` 0.
const DTypeInfo& info(DType dtype) noexcept;

/// Finds the type with this GGUF id, if Keel supports it.
std::optional<DType> dtype_from_id(std::uint32_t id) noexcept;
/// Finds the type with this name, in upper or lower case, if Keel supports it.
std::optional<DType> dtype_from_name(std::string_view name) noexcept;

/// Whether this is F32, F16 or BF16.
constexpr bool is_float(DType dtype) noexcept {
  return dtype == DType::kF32 || dtype == DType::kF16 || dtype == DType::kBF16;
}
/// Whether this is a block type or F8_E4M3. Ops only read such a type, and only by rows.
inline bool is_quantized(DType dtype) noexcept {
  return info(dtype).block_size > 1 || dtype == DType::kF8_E4M3;
}

/// The number of bytes that `count` consecutive values take. `count` must be a multiple of the block size.
inline std::size_t bytes_of(DType dtype, std::int64_t count) noexcept {
  const DTypeInfo& type = info(dtype);
  return static_cast<std::size_t>(count / type.block_size) * type.block_bytes;
}

}  // namespace keel
