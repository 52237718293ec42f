#include "backends/cpu/operand.h"

#include <cstring>

#include "base/byte_order.h"
#include "kernels/cpu/simd/vectors.h"
#include "tensor/codecs.h"

namespace keel::cpu {

Operand::Operand(const Buffer& buffer, const Node& node) : Operand(buffer, node, node) {}

Operand::Operand(const Buffer& buffer, const Node& node, const Node& target)
    : buffer_(&buffer),
      dtype_(node.type.dtype),
      shape_(target.type.shape),
      extent_(target.extent),
      offset_(node.layout.offset),
      strides_(broadcast_strides(node.type.shape, node.layout.strides, shape_.rank())),
      element_bytes_(info(dtype_).block_size == 1 ? info(dtype_).block_bytes : 0) {
  if (extent_ && shape_.rank() == 1) shape_ = {shape_[0], 1};  // Rows are always whole.
  if (shape_.row_size() == 1) strides_[shape_.rank() - 1] = 1;
  if (shape_.rank() == 2 || (shape_.rank() == 3 && strides_[0] == shape_[1] * strides_[1]))
    row_stride_ = strides_[shape_.rank() - 2];
}

std::int64_t Operand::row_offset(std::int64_t index) const {
  if (row_stride_) return index * *row_stride_;
  std::int64_t offset = 0;
  for (int axis = shape_.rank() - 2; axis > 0; --axis) {
    offset += index % shape_[axis] * strides_[axis];
    index /= shape_[axis];
  }
  return offset + index * strides_[0];
}

std::int64_t Operand::integer(const Run& run, std::int64_t i, std::int64_t j) const {
  return load<std::int32_t>(address(run, i * strides_[0] + j * strides_[1]));
}

const float* Operand::floats(const Run& run, std::int64_t index, float* scratch) const {
  const std::int64_t start = row_offset(index);
  if (last_stride() == 1) {
    if (dtype_ == DType::kF32) return reinterpret_cast<const float*>(address(run, start));
    dequantize(dtype_, address(run, start), {scratch, static_cast<std::size_t>(row_size())});
  } else if (dtype_ == DType::kF32) {
    const auto* first = reinterpret_cast<const float*>(address(run, start));
    const std::int64_t size = row_size();
    const std::int64_t stride = last_stride();
    for (std::int64_t i = 0; i < size; ++i) scratch[i] = first[i * stride];
  } else {
    for (std::int64_t i = 0; i < row_size(); ++i)
      dequantize(dtype_, address(run, start + i * last_stride()), {scratch + i, 1});
  }
  return scratch;
}

void Operand::prefetch(const Run& run, std::int64_t index) const {
  kernels::prefetch(address(run, 0), bytes_of(dtype_, row_offset(index)), bytes_of(dtype_, row_size()));
}

void Operand::copy_row(const Run& run, std::int64_t index, std::byte* out) const {
  const std::int64_t start = row_offset(index);
  const std::int64_t together = last_stride() == 1 ? row_size() : 1;
  const std::size_t bytes = bytes_of(dtype_, together);
  for (std::int64_t i = 0; i < row_size(); i += together, out += bytes) {
    std::memcpy(out, address(run, start + i * last_stride()), bytes);
  }
}

void round_row(DType dtype, std::span<const float> values, std::byte* out,
               const kernels::KernelTable& table) {
  if (dtype != DType::kF16) return quantize(dtype, values, out);
  table.to_f16(values.data(), reinterpret_cast<std::uint16_t*>(out), std::ssize(values));
}

void Operand::set_row(const Run& run, std::int64_t index, const float* values,
                      const kernels::KernelTable& table) const {
  round_row(dtype_, {values, static_cast<std::size_t>(row_size())}, row(run, index), table);
}

}  // namespace keel::cpu
