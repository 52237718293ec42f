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

using Inputs = std::span<const View>;

double dot(const Row& a, const Row& b);
/// Of up to `count` elements, in the order of `GraphBuilder::top_k`.
Row positions_of_largest(const Row& row, std::int64_t count);

/// Computes all results of one op, in double precision.
Status evaluate(const Node& node, Inputs inputs, std::span<const View> results);

}  // namespace keel::reference
