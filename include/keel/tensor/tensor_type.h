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

inline constexpr int kMaxRank = 4;
/// The most values in one tensor.
inline constexpr std::int64_t kMaxElements = std::int64_t{1} << 48;

/// Sizes from the outermost axis to the innermost, as in NumPy (GGUF lists them the other way round).
/// A *row* is a run along the last axis.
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

  constexpr std::int64_t row_size() const { return rank_ == 0 ? 0 : sizes_[rank_ - 1]; }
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

/// The distance between neighbours along each axis, in values.
using Strides = std::array<std::int64_t, kMaxRank>;

Strides contiguous_strides(const Shape& shape) noexcept;

/// The strides that repeat a view, as in NumPy, to fill a shape of `rank` axes.
Strides broadcast_strides(const Shape& shape, const Strides& strides, int rank) noexcept;

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  /// Requires a known dtype, a rank from 1 to kMaxRank, positive sizes, at most kMaxElements values
  /// and rows of whole blocks. Counts and byte sizes mean something only for a valid type.
  Status validate() const noexcept;

  std::size_t row_bytes() const noexcept { return bytes_of(dtype, shape.row_size()); }
  std::size_t bytes() const noexcept { return bytes_of(dtype, shape.element_count()); }

  bool operator==(const TensorType&) const = default;
};

/// "[3, 576]"
std::string to_string(const Shape& shape);
/// "Q4_K[3, 512]"
std::string to_string(const TensorType& type);

}  // namespace keel
