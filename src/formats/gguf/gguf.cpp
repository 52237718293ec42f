#include "formats/gguf/gguf.h"

#include <algorithm>
#include <bit>

#include "base/errors.h"

namespace keel::formats {

Result<std::size_t> gguf_alignment(const Metadata& metadata) {
  KEEL_ASSIGN(const std::int64_t alignment, metadata.integer(kAlignmentKey, 32));
  if (!std::in_range<std::uint32_t>(alignment) ||
      !std::has_single_bit(static_cast<std::uint32_t>(alignment))) {
    return error(StatusCode::kBadData,
                 "{} is {}, and must be a power of two. Download or convert the model again.", kAlignmentKey,
                 alignment);
  }
  return static_cast<std::size_t>(alignment);
}

void swap_numbers(ValueType type, std::span<std::byte> numbers) {
  const std::size_t size = size_of(type);
  for (std::size_t start = 0; start < numbers.size(); start += size) {
    std::reverse(numbers.data() + start, numbers.data() + start + size);
  }
}

}  // namespace keel::formats
