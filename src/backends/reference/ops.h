#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "keel/graph/graph.h"

namespace keel::reference {

using Row = std::vector<double>;

/// The live part of a value in host memory. Rows are numbered in order over all axes but the last.
struct View {
  std::byte* root = nullptr;
  DType dtype = DType::kF32;
  Shape shape;
  Layout layout;

  Row row(std::int64_t index) const;
  /// Rounds to the view's type, which `quantize` writes or is I32.
  void set_row(std::int64_t index, const Row& values) const;
  /// The same values, repeated to fill a shape as in NumPy.
  View broadcast_to(const Shape& target) const;

 private:
  std::int64_t row_offset(std::int64_t index) const;
};

/// Computes all results of one op, in double precision.
Status evaluate(const Node& node, std::span<const View> inputs, std::span<const View> results);

}  // namespace keel::reference
