#pragma once

#include <optional>
#include <vector>

#include "kernels/gpu/launch_list_builder.h"

// Finds the runs of consecutive computations that one kernel can do. A value that such a kernel does not
// store must have no other use.

namespace keel::cuda {

struct Product {
  Value matrix;
  Value bias;
  Value result;  ///< After all that is fused with it.
};

/// Products of one x. Only a single product has a factor or a residual.
struct ProductChain {
  Value x;
  Value norm;  ///< The RMS norm of x, if that is what is multiplied.
  std::vector<Product> products;
  Value gate;  ///< If the first of two products gates the second: the node that does it.
  float factor = 1;
  Value residual;
  Value last;
};

/// RoPE on queries and on keys, and the storing of those keys and of values.
struct StoreChain {
  Value queries;
  Value keys;
  Value key_store;
  Value value_store;
};

class ChainFinder {
 public:
  explicit ChainFinder(const Graph& graph);

  /// These start at the builder's current node. A matmul always starts a chain.
  std::optional<ProductChain> products(const gpu::LaunchListBuilder& builder) const;
  std::optional<StoreChain> stores(const gpu::LaunchListBuilder& builder) const;

 private:
  class Walk;

  std::vector<int> uses_;  ///< Of each root, through any view, and as an output.
};

}  // namespace keel::cuda
