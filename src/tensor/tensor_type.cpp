#include "keel/tensor/tensor_type.h"

#include "base/checked.h"
#include "base/errors.h"

namespace keel {

Strides contiguous_strides(const Shape& shape) noexcept {
  Strides strides{};
  std::int64_t stride = 1;
  for (int axis = shape.rank() - 1; axis >= 0; --axis) {
    strides[axis] = stride;
    stride *= shape[axis];
  }
  return strides;
}

Strides broadcast_strides(const Shape& shape, const Strides& strides, int rank) noexcept {
  Strides repeated{};
  for (int axis = 0; axis < shape.rank(); ++axis) {
    repeated[axis + rank - shape.rank()] = shape[axis] == 1 ? 0 : strides[axis];
  }
  return repeated;
}

Status TensorType::validate() const noexcept {
  return guarded([&]() -> Status {
    const DTypeInfo& type = info(dtype);
    if (type.block_bytes == 0) {
      return error(StatusCode::kUnsupported, "unknown tensor type {}", static_cast<int>(dtype));
    }
    if (shape.rank() == 0) return error(StatusCode::kInvalidArgument, "a shape needs 1 to {} axes", kMaxRank);
    std::int64_t count = 1;
    for (const std::int64_t size : shape) {
      if (size <= 0) {
        return error(StatusCode::kInvalidArgument, "the shape {} has a size below 1", to_string(shape));
      }
      count = checked_mul(count, size).value_or(kMaxElements + 1);
      if (count > kMaxElements) {
        return error(StatusCode::kOutOfRange, "the shape {} has more than 2^48 values", to_string(shape));
      }
    }
    if (shape.row_size() % type.block_size != 0) {
      return error(StatusCode::kInvalidArgument, "rows of {} values are not whole {} blocks of {}",
                   shape.row_size(), type.name, type.block_size);
    }
    return {};
  });
}

std::string to_string(const Shape& shape) {
  std::string out = "[";
  for (const std::int64_t size : shape) out += fmt::format("{}{}", out.size() > 1 ? ", " : "", size);
  return out + "]";
}

std::string to_string(const TensorType& type) {
  return std::string(info(type.dtype).name) + to_string(type.shape);
}

}  // namespace keel
