#include <algorithm>

#include "tensor/codecs.h"
#include "tensor/traits.h"

namespace keel {

void swap_byte_order(DType dtype, std::span<std::byte> blocks) {
  const DTypeTraits& type = traits_of(dtype);
  for (std::size_t start = 0; start < blocks.size(); start += type.info.block_bytes) {
    for (const BlockField& field : type.fields) {
      const std::size_t width = field.number_size();
      std::byte* const first = blocks.data() + start + field.offset;
      const std::size_t gap = field.kind == FieldKind::kBytesAndWords ? 4 : 0;
      for (std::size_t at = gap; width > 1 && at < field.size; at += width + gap)
        std::reverse(first + at, first + at + width);
    }
  }
}

}  // namespace keel
