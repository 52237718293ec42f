#pragma once

#include <optional>
#include <vector>

#include "kernels/gpu/launch_list_builder.h"

namespace keel::gpu {

struct Product {
  Value matrix;
  Value bias;    ///< A row, or one for each expert.
  Value result;  ///< After all that is fused with it.
  /// The rows that are multiplied, of each matrix. They are half of them if a gate and its up projection are
  /// stored as one.
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
};

/// Products of one x that one kernel can do. Only a single product has a factor or a residual.
struct ProductChain {
  Op op = Op::kMatMul;  ///< Or kExpertMatMul, or kHeadMatMul.
  Value x;
  Value choices;  ///< Of experts.
  Value norm;     ///< The RMS norm of x, if that is what is multiplied.
  std::vector<Product> products;
  Value gate;  ///< If the first of two products gates the second: the node that does it.
  float factor = 1;
  Value residual;
  Value last;
};

/// What a backend's kernels can fuse.
struct ProductFusion {
  bool norm = false;
  std::size_t matrices = 2;
};

/// The chain that starts at the builder's current node. A product always starts one.
std::optional<ProductChain> find_products(const LaunchListBuilder& builder, const ProductFusion& fusion);

}  // namespace keel::gpu
