#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "backends/cpu/step.h"

namespace keel::cpu {

/// Floats to canonical F32, F16, BF16 or Q8_0.
void round_row(DType dtype, std::span<const float> values, std::byte* out, const kernels::KernelTable& table);

/// A value in canonical bytes, seen as rows that are numbered over all axes but the last.
class Operand {
 public:
  Operand(const Buffer& buffer, const Node& node);
  /// The values of `node`, repeated to the shape and extent of `target`.
  Operand(const Buffer& buffer, const Node& node, const Node& target);

  DType dtype() const { return dtype_; }
  const Shape& shape() const { return shape_; }
  std::int64_t row_size() const { return shape_.row_size(); }
  /// Whether the elements of a row are consecutive.
  bool has_dense_rows() const { return last_stride() == 1; }
  /// The live size of axis 0.
  std::int64_t entries(const Run& run) const {
    return extent_ ? run.live[static_cast<std::size_t>(extent_.id)] : shape_[0];
  }
  std::int64_t rows(const Run& run) const {
    return extent_ ? entries(run) * rows_per_entry() : shape_.row_count();
  }
  std::int64_t rows_per_entry() const { return shape_.row_count() / shape_[0]; }

  template <class T = std::byte>
  T* row(const Run& run, std::int64_t index) const {
    return reinterpret_cast<T*>(address(run, row_offset(index)));
  }
  /// The element [i] of an I32 vector, or [i][j] of an I32 matrix.
  std::int64_t integer(const Run& run, std::int64_t i, std::int64_t j = 0) const;
  /// The element [i] of an F32 vector, or [i][j] of an F32 matrix.
  float number(const Run& run, std::int64_t i, std::int64_t j = 0) const {
    return *reinterpret_cast<const float*>(address(run, i * strides_[0] + j * strides_[1]));
  }

  /// A row as consecutive floats: in place if it is that already, or else decoded into `scratch`.
  const float* floats(const Run& run, std::int64_t index, float* scratch) const;
  /// Copies a row's canonical bytes.
  void copy_row(const Run& run, std::int64_t index, std::byte* out) const;
  /// Asks the cache for a row, taking it to be dense.
  void prefetch(const Run& run, std::int64_t index) const;
  /// Rounds floats into a row of a contiguous value.
  void set_row(const Run& run, std::int64_t index, const float* values,
               const kernels::KernelTable& table) const;

 private:
  std::int64_t row_offset(std::int64_t index) const;
  std::int64_t last_stride() const { return strides_[shape_.rank() - 1]; }
  std::byte* address(const Run& run, std::int64_t offset) const {
    const std::int64_t index = offset_ + offset;
    return run.address(*buffer_) + (element_bytes_ != 0 ? index * element_bytes_ : bytes_of(dtype_, index));
  }

  const Buffer* buffer_;
  DType dtype_;
  Shape shape_;
  Extent extent_;
  std::int64_t offset_;
  Strides strides_;
  // These spare the divisions, which cost as much as copying a short row.
  std::size_t element_bytes_;               ///< It is 0 for blocks.
  std::optional<std::int64_t> row_stride_;  ///< If all rows are equally far apart.
};

}  // namespace keel::cpu
