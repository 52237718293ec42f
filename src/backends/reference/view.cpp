#include "backends/reference/ops.h"
#include "base/byte_order.h"
#include "tensor/codecs.h"

namespace keel::reference {

std::int64_t View::row_offset(std::int64_t index) const {
  std::int64_t offset = layout.offset;
  for (int axis = shape.rank() - 2; axis >= 0; --axis) {
    offset += index % shape[axis] * layout.strides[axis];
    index /= shape[axis];
  }
  return offset;
}

Row View::row(std::int64_t index) const {
  const std::int64_t start = row_offset(index);
  const std::int64_t stride = layout.strides[shape.rank() - 1];
  const auto address = [&](std::size_t i) {
    return root + bytes_of(dtype, start + static_cast<std::int64_t>(i) * stride);
  };
  const auto size = static_cast<std::size_t>(shape.row_size());
  if (dtype == DType::kI32) {
    Row integers(size);
    for (std::size_t i = 0; i < size; ++i) integers[i] = load<std::int32_t>(address(i));
    return integers;
  }
  std::vector<float> values(size);
  const std::size_t run = stride == 1 ? size : 1;
  for (std::size_t i = 0; i < size; i += run) dequantize(dtype, address(i), {&values[i], run});
  return {values.begin(), values.end()};
}

void View::set_row(std::int64_t index, const Row& values) const {
  std::byte* address = root + bytes_of(dtype, row_offset(index));
  if (dtype != DType::kI32) return quantize(dtype, std::vector<float>(values.begin(), values.end()), address);
  for (const double value : values) {
    store(address, static_cast<std::int32_t>(value));
    address += sizeof(std::int32_t);
  }
}

View View::broadcast_to(const Shape& target) const {
  View view = *this;
  view.shape = target;
  view.layout.strides = broadcast_strides(shape, layout.strides, target.rank());
  return view;
}

}  // namespace keel::reference
