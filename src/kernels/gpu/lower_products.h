#pragma once

#include <span>

#include "kernels/gpu/product_chain.h"

// The launches of matvec.cl and matmul.cl, and the parts that a backend with its own product kernels needs.

namespace keel::gpu {

/// The operands of one Product.
struct Matrix {
  DType dtype;
  Operand panels;
  Operand bias;
  Operand result;
};
std::vector<Matrix> matrices_of(LaunchListBuilder& builder, const ProductChain& chain);

/// Whether a type's decoder gives integer codes, and not floats.
bool has_codes(DType weights);
/// Whether weights of this type are F16, or have scales as fine, and so need the precision of F16. The other
/// narrow types, such as BF16 and MXFP4, are exact in BF16 and need its range.
bool suits_f16(DType weights);

/// The routing, the factor and the gate.
Arguments product_settings(const Graph& graph, const ProductChain& chain);
/// The table of batches.cl, if the chain can need one. All products with the same choices share it.
Operand batch_table(LaunchListBuilder& builder, const ProductChain& chain);

std::int64_t most_tokens(const Graph& graph, const ProductChain& chain);
/// The most panels that one of the matrices spans.
U32 most_panels(const View& weights);
/// The most positions that the uses of this many tokens take.
std::size_t most_positions(const Routing& routing, std::size_t tokens);

// These three are for a launch whose operand a is x.
std::size_t live_tokens(const Arguments& with);
std::size_t most_batches(const Arguments& with);
/// Whether matvec.cl may have work. Some experts can have few uses in a run of any size.
bool may_have_few_uses(const Arguments& with);

/// The launches of matvec.cl and matmul.cl for one matrix, or for the two of a gate. Either may have no work
/// at any size.
struct ProductLaunches {
  std::optional<Launch> for_few;
  std::optional<Launch> for_many;
};
ProductLaunches product_launches(LaunchListBuilder& builder, const ProductChain& chain,
                                 std::span<const Matrix> matrices);

void lower_products(LaunchListBuilder& builder, const ProductChain& chain);

}  // namespace keel::gpu
