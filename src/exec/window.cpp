#include "exec/window.h"

#include <vector>

namespace keel::exec {
namespace {

/// On the heap: among the weights, freeing them would break up the huge pages of their neighbours.
struct PassingBytes final : HostBuffer::Owner {
  std::vector<std::byte> bytes;
};

}  // namespace

Result<HostBuffer> cut_window(const HostBuffer& whole, const TensorType& type, plan::Window window) {
  const std::int64_t unit = plan::values_after(type.shape, window.axis);
  const std::size_t stride = bytes_of(type.dtype, type.shape[window.axis] * unit);
  const std::size_t offset = bytes_of(type.dtype, window.begin * unit);
  const std::size_t width = bytes_of(type.dtype, window.size * unit);
  const std::size_t rows = type.bytes() / stride;
  if (rows == 1 || width == stride) return whole.slice(offset, rows * width);
  const auto part = std::make_shared<PassingBytes>();
  part->bytes.reserve(rows * width);
  for (std::size_t row = 0; row < rows; ++row) {
    const std::span<const std::byte> piece = whole.bytes().subspan(row * stride + offset, width);
    part->bytes.insert(part->bytes.end(), piece.begin(), piece.end());
  }
  whole.evict();
  return HostBuffer::wrap(part->bytes, part);
}

}  // namespace keel::exec
