#include <fmt/core.h>

#include "base/checked.h"
#include "conformance/op_cases.h"

// The runs of ops that models hold and that devices like to fuse. Each is tried with only its last value
// wanted, and with every value wanted, which a fused kernel must then still produce.

namespace keel::conformance {
namespace {

using Values = std::vector<Value>;

struct Block {
  ScenarioBuilder& b;
  ScenarioBuilder::Tokens tokens;
  DType dtype;
  std::int64_t width;

  Value input() const { return b.activations(tokens, Sizes{width}); }
  Value project(Value x, std::int64_t rows) const {
    return b.matmul(x, random_matrix(b, dtype, rows, width));
  }
  Value biased(Value x) const { return b.add(x, random_vector(b, b.type(x).shape.row_size())); }
};

Values norm_and_products(const Block& in) {
  const Value x = in.input();
  const Value normed = in.b.rms_norm(x, random_vector(in.b, in.width), 1e-5F);
  const Values products = {in.project(normed, 19), in.project(normed, 19), in.project(normed, 19)};
  const Value sum = in.b.add(products[0], products[1]);
  return {normed, products[0], products[1], products[2], in.b.scale(in.b.add(sum, products[2]), 0.5F)};
}

Values product_bias_activation(const Block& in) {
  const Value product = in.project(in.input(), 37);
  const Value biased = in.biased(product);
  return {product, biased, in.b.activate(biased, Activation::kGelu)};
}

Values gated_products(const Block& in) {
  const Value x = in.b.scale(in.input(), 0.5F);
  const Values products = {in.project(x, 35), in.project(x, 35)};
  return {products[0], products[1], in.b.gated(products[0], products[1], Activation::kSilu)};
}

Values residual_and_norm(const Block& in) {
  const Value residual = in.b.activations(in.tokens, Sizes{41});
  const Value branch = in.project(in.input(), 41);
  const Value sum = in.b.add(residual, in.b.scale(branch, 0.22F));
  const Value weight = random_vector(in.b, 41);
  return {branch, sum, in.b.layer_norm(sum, weight, random_vector(in.b, 41), 1e-5F)};
}

/// One product gives the queries, keys and values of a layer.
Values attention_layer(const Block& in) {
  ScenarioBuilder& b = in.b;
  const std::int64_t capacity = in.tokens.capacity;
  const Value all = in.project(in.input(), 4 * 8);
  const auto heads = [&](std::int64_t first, std::int64_t count) {
    return b.reshape(b.slice(all, 1, first * 8, count * 8), {capacity, count, 8});
  };
  const Value positions = counting(b, in.tokens);
  const Value frequencies = random_vector(b, 4);
  const Value queries = b.rope(heads(0, 2), positions, frequencies, RopePairing::kAdjacent);
  const Value rotated = b.rope(heads(2, 1), positions, frequencies, RopePairing::kAdjacent);
  const auto stored = [&](Value rows) {
    const DType dtype = in.dtype == DType::kF32 ? DType::kF32 : DType::kF16;
    return b.scatter_rows(b.random_parameter(Op::kState, {dtype, {capacity + 2, 1, 8}}), positions, rows);
  };
  const Value keys = stored(rotated);
  const Value values = stored(heads(3, 1));
  return {all, queries, rotated, b.attention(queries, keys, values, causal_ranges(b, in.tokens), 0.2F)};
}

struct Chain {
  std::string_view name;
  Values (*build)(const Block&);
};

constexpr std::array<Chain, 5> kChains = {{{"norm-products", norm_and_products},
                                           {"product-bias-activation", product_bias_activation},
                                           {"gated-products", gated_products},
                                           {"residual-norm", residual_and_norm},
                                           {"attention-layer", attention_layer}}};

}  // namespace

void add_fusion_cases(std::vector<GraphCase>& cases) {
  for (const Chain& chain : kChains) {
    for (const DType dtype : numeric_types()) {
      for (const std::int64_t live : {1, 9}) {
        for (const bool all_wanted : {false, true}) {
          // A norm before a product gives its x higher peaks, and later ops add to its error.
          cases.push_back({fmt::format("fusion/{}/{}/{}/{}", chain.name, info(dtype).name, live,
                                       all_wanted ? "all-wanted" : "last-wanted"),
                           2 * rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
                             const std::int64_t width = round_up<std::int64_t>(75, info(dtype).block_size);
                             const Values values = chain.build({b, b.tokens(live), dtype, width});
                             return all_wanted ? values : Values{values.back()};
                           }});
        }
      }
    }
  }
}

}  // namespace keel::conformance
