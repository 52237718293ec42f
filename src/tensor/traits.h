#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <optional>

#include "keel/tensor/dtype.h"

// The rows of dtypes.def as constants. Code that needs a fact about every type derives it from these.

namespace keel {

enum class DTypeRole : std::uint8_t {
  kWeight,  ///< A matmul's weight may have this type.
  kIndex,   ///< The values are positions or token ids, and are never multiplied.
};

enum class FieldKind : std::uint8_t {
  kBytes,          ///< Codes or integer scales that are packed into bytes, and so have no byte order.
  kShorts,         ///< Numbers of 16 bits.
  kWords,          ///< Numbers of 32 bits.
  kFifthBits,      ///< One number of 32 bits, whose bit i is the fifth bit of code i.
  kF16Scale,       ///< One scale or minimum in F16.
  kE8M0Scale,      ///< One scale that is a power of two, stored as a biased exponent.
  kF32Scale,       ///< One scale in F32.
  kE4M3Scales,     ///< Scales in E4M3, whose sign bits are ignored.
  kSpreadScale,    ///< Four numbers of 16 bits, whose top nibbles together are one scale in F16.
  kE4M3Values,     ///< Values in E4M3.
  kBytesAndWords,  ///< Four packed bytes and a number of 32 bits, in turn.
};

/// One member of a block's struct.
struct BlockField {
  FieldKind kind = FieldKind::kBytes;
  std::size_t size = 0;    ///< In bytes.
  std::size_t offset = 0;  ///< From the start of the block. BlockFields computes it.

  /// Whether some of its bit patterns are not finite numbers, or far from the others in size.
  constexpr bool holds_floats() const {
    switch (kind) {
      case FieldKind::kBytes:
      case FieldKind::kShorts:
      case FieldKind::kWords:
      case FieldKind::kFifthBits:
      case FieldKind::kBytesAndWords: break;
      case FieldKind::kF16Scale:
      case FieldKind::kE8M0Scale:
      case FieldKind::kF32Scale:
      case FieldKind::kE4M3Scales:
      case FieldKind::kSpreadScale:
      case FieldKind::kE4M3Values: return true;
    }
    return false;
  }

  /// The size of each number in the field, which is the unit whose bytes a change of byte order reverses.
  constexpr std::size_t number_size() const {
    switch (kind) {
      case FieldKind::kBytes:
      case FieldKind::kE8M0Scale:
      case FieldKind::kE4M3Scales:
      case FieldKind::kE4M3Values: break;
      case FieldKind::kShorts:
      case FieldKind::kF16Scale:
      case FieldKind::kSpreadScale: return 2;
      case FieldKind::kWords:
      case FieldKind::kFifthBits:
      case FieldKind::kF32Scale:
      case FieldKind::kBytesAndWords: return 4;
    }
    return 1;
  }
};

/// The fields of a block, in order and without padding.
class BlockFields {
 public:
  static constexpr std::size_t kCapacity = 6;

  constexpr BlockFields() = default;
  constexpr BlockFields(std::initializer_list<BlockField> fields) {
    for (const BlockField& field : fields) {
      fields_[count_++] = {field.kind, field.size, bytes_};
      bytes_ += field.size;
    }
  }

  constexpr const BlockField* begin() const { return fields_.data(); }
  constexpr const BlockField* end() const { return fields_.data() + count_; }
  constexpr std::size_t bytes() const { return bytes_; }

  /// The offset of the first field of this kind, if there is one.
  constexpr std::optional<std::size_t> find(FieldKind kind) const {
    for (const BlockField& field : *this) {
      if (field.kind == kind) return field.offset;
    }
    return std::nullopt;
  }

 private:
  std::array<BlockField, kCapacity> fields_{};
  std::size_t count_ = 0;
  std::size_t bytes_ = 0;
};

/// One row of dtypes.def, which describes the columns.
struct DTypeTraits {
  DTypeInfo info;
  DTypeRole role;
  std::optional<std::uint32_t> file_type;
  BlockFields fields;

  /// The alignment of a tensor's bytes: the size of an element, or of the widest field that is aligned in
  /// every block.
  constexpr std::size_t alignment() const {
    return info.block_size == 1 ? info.block_bytes : 2 - info.block_bytes % 2;
  }
};

namespace dtype_rows {

using enum DTypeRole;
using enum FieldKind;
inline constexpr std::nullopt_t kNone = std::nullopt;

#define KEEL_DTYPE(name, role, block_size, block_bytes, file_type, ...)                  \
  inline constexpr DTypeTraits k##name = {                                               \
      {DType::k##name, #name, block_size, block_bytes}, role, file_type, {__VA_ARGS__}}; \
  static_assert(k##name.fields.bytes() == (block_bytes),                                 \
                "The fields of " #name " do not add up to its block bytes");
#include "tensor/dtypes.def"

inline constexpr DTypeTraits kUnknown = {{DType{0xFFFF}, "unknown", 1, 0}, kIndex, kNone, {}};

}  // namespace dtype_rows

/// Describes a type. A value outside the enumeration gives the name "unknown", and a block of no bytes.
constexpr const DTypeTraits& traits_of(DType dtype) {
#pragma GCC diagnostic push
#pragma GCC diagnostic error "-Wswitch"
  switch (dtype) {  // An enumerator that is "not handled" here lacks its row in dtypes.def.
#define KEEL_DTYPE(name, ...)   \
  case DType::k##name: {        \
    return dtype_rows::k##name; \
  }
#include "tensor/dtypes.def"
  }
#pragma GCC diagnostic pop
  return dtype_rows::kUnknown;
}

constexpr bool is_weight_type(DType dtype) { return traits_of(dtype).role == DTypeRole::kWeight; }
/// Whether GGUF defines the type. No file may hold any other.
constexpr bool is_gguf_type(DType dtype) { return dtype != DType::kF8_B64; }

/// Every type, in the order of their ids.
inline constexpr std::array kDTypes = {
#define KEEL_DTYPE(name, ...) DType::k##name,
#include "tensor/dtypes.def"
};

/// The size of an array that is indexed by type id.
inline constexpr std::size_t kDTypeIds = static_cast<std::size_t>(kDTypes.back()) + 1;

}  // namespace keel
