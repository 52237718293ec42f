#include <algorithm>
#include <array>

#include "tensor/codecs.h"

namespace keel {
namespace {

struct Field {
  int offset = 0;
  int size = 0;
};

/// Packed codes and packed scales are bytes, and never move.
std::array<Field, 3> multi_byte_fields(DType dtype) {
  switch (dtype) {
    case DType::kF32:
    case DType::kI32: return {{{0, 4}}};
    case DType::kF16:
    case DType::kBF16:
    case DType::kQ4_0:
    case DType::kQ8_0:
    case DType::kIQ4_NL: return {{{0, 2}}};
    case DType::kQ4_1:
    case DType::kQ4_K:
    case DType::kQ5_K:
    case DType::kIQ4_XS: return {{{0, 2}, {2, 2}}};
    case DType::kQ5_0: return {{{0, 2}, {2, 4}}};
    case DType::kQ5_1: return {{{0, 2}, {2, 2}, {4, 4}}};
    case DType::kQ2_K: return {{{80, 2}, {82, 2}}};
    case DType::kQ3_K: return {{{108, 2}}};
    case DType::kQ6_K: return {{{208, 2}}};
    case DType::kMXFP4: break;
  }
  return {};
}

}  // namespace

void swap_byte_order(DType dtype, std::span<std::byte> blocks) {
  const std::size_t block_bytes = info(dtype).block_bytes;
  const std::array<Field, 3> fields = multi_byte_fields(dtype);
  for (std::size_t start = 0; start < blocks.size(); start += block_bytes) {
    for (const Field& field : fields) {
      std::byte* first = blocks.data() + start + field.offset;
      std::reverse(first, first + field.size);
    }
  }
}

}  // namespace keel
