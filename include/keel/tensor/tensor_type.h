#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <span>
#include <string>

#include "keel/base/status.h"
#include "keel/tensor/dtype.h"

namespace keel {

/// The largest number of axes that a tensor may have.
inline constexpr int kMaxRank = 4;
/// The largest number of values that a tensor may hold.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

/// The sizes of a tensor's axes, from the outermost to the innermost, as in NumPy. GGUF lists them the other
/// way round. A *row* is the values along the last axis.
class Shape {
 public:
  constexpr Shape() = default;
  /// More than kMaxRank sizes give a shape that `TensorType::validate` refuses.
  constexpr explicit Shape(std::span<const std::int64_t> sizes) {
    if (sizes.size() > kMaxRank) return;
    for (const std::int64_t size : sizes) sizes_[rank_++] = size;
  }
  constexpr Shape(std::initializer_list<std::int64_t> sizes)
      : Shape(std::span(sizes.begin(), sizes.size())) {}

  constexpr int rank() const { return rank_; }
  /// `axis` must be below the rank.
  constexpr std::int64_t operator[](int axis) const { return sizes_[axis]; }
  constexpr std::int64_t& operator[](int axis) { return sizes_[axis]; }
  constexpr const std::int64_t* begin() const { return sizes_.data(); }
  constexpr const std::int64_t* end() const { return sizes_.data() + rank_; }

  /// The size of the last axis.
  constexpr std::int64_t row_size() const { return rank_ == 0 ? 0 : sizes_[rank_ - 1]; }
  /// The product of the sizes of all axes but the last.
  constexpr std::int64_t row_count() const {
    std::int64_t rows = 1;
    for (int axis = 0; axis + 1 < rank_; ++axis) rows *= sizes_[axis];
    return rows;
  }
  constexpr std::int64_t element_count() const { return row_count() * row_size(); }

  constexpr bool operator==(const Shape&) const = default;

 private:
  std::array<std::int64_t, kMaxRank> sizes_{};
  int rank_ = 0;
};

/// For each axis, the distance between neighbouring values along it. It is counted in values, not in bytes.
using Strides = std::array<std::int64_t, kMaxRank>;

/// The strides of a tensor whose values are stored in row-major order, without gaps.
Strides contiguous_strides(const Shape& shape) noexcept;

/// Broadcasts a view to `rank` axes, as NumPy does, and returns the new strides. The view's axes become the
/// last ones. An axis that is added, or that has size 1, gets the stride 0, so that its values repeat.
Strides broadcast_strides(const Shape& shape, const Strides& strides, int rank) noexcept;

/// The data type and the shape of a tensor.
struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  /// Checks that the dtype is known, the rank is from 1 to kMaxRank, the sizes are positive, there are at
  /// most kMaxElements values, and each row is a whole number of blocks. The counts of a `Shape` and the byte
  /// sizes below are meaningful only for a type that passes.
  Status validate() const noexcept;

  /// The size of one row's canonical bytes.
  std::size_t row_bytes() const noexcept { return bytes_of(dtype, shape.row_size()); }
  /// The size of the whole tensor's canonical bytes.
  std::size_t bytes() const noexcept { return bytes_of(dtype, shape.element_count()); }

  bool operator==(const TensorType&) const = default;
};

/// Formats a shape, such as "[3, 576]".
std::string to_string(const Shape& shape);
/// Formats a type, such as "Q4_K[3, 512]".
std::string to_string(const TensorType& type);

}  // namespace keel
