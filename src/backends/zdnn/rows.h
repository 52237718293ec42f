#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "keel/graph/graph.h"

namespace keel::zdnn {

/// Whether the value is dense F32, as the library wants it.
bool is_dense(const Node& node);

/// The rows of a matmul's x, which is any view of F32 or F16.
class Rows {
 public:
  /// `root` is where the memory of the node's root begins.
  Rows(const Node& node, const std::byte* root) : node_(node), root_(root) {}

  const Node& node() const { return node_; }
  const std::byte* start_of(std::int64_t row) const;
  void copy(std::int64_t row, std::int64_t first_column, std::span<float> values) const;

 private:
  const Node& node_;
  const std::byte* root_;
};

}  // namespace keel::zdnn
