#include "backends/zdnn/rows.h"

#include "keel/tensor/dequantize.h"

namespace keel::zdnn {

bool is_dense(const Node& node) {
  const Strides dense = contiguous_strides(node.type.shape);
  for (int axis = 0; axis < node.type.shape.rank(); ++axis) {
    if (node.type.shape[axis] > 1 && node.layout.strides[axis] != dense[axis]) return false;
  }
  return node.type.dtype == DType::kF32;
}

const std::byte* Rows::start_of(std::int64_t row) const {
  const Shape& shape = node_.type.shape;
  std::int64_t offset = node_.layout.offset;
  for (int axis = shape.rank() - 2; axis >= 0; --axis) {
    offset += row % shape[axis] * node_.layout.strides[axis];
    row /= shape[axis];
  }
  return root_ + bytes_of(node_.type.dtype, offset);
}

void Rows::copy(std::int64_t row, std::int64_t first_column, std::span<float> values) const {
  const DType dtype = node_.type.dtype;
  const std::int64_t stride = node_.layout.strides[node_.type.shape.rank() - 1];
  const std::byte* start = start_of(row) + bytes_of(dtype, first_column * stride);
  if (stride == 1) return dequantize(dtype, start, values);
  for (std::int64_t i = 0; i < std::ssize(values); ++i)
    dequantize(dtype, start + bytes_of(dtype, i * stride), values.subspan(i, 1));
}

}  // namespace keel::zdnn
