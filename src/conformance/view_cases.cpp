#include <fmt/core.h>

#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

using Tokens = ScenarioBuilder::Tokens;

constexpr std::int64_t kHeads = 3;
constexpr std::int64_t kSize = 10;

/// A way to see [tokens, kHeads, kSize] in a larger or differently ordered value.
struct Viewing {
  std::string_view name;
  Sizes stored;  ///< After the tokens' axis.
  Value (*view)(ScenarioBuilder& b, Value x, std::int64_t tokens);
};

std::vector<Viewing> viewings() {
  using B = ScenarioBuilder;
  return {{"reshaped",
           {30},
           [](B& b, Value x, std::int64_t t) {
             return b.reshape(x, {t, kHeads, kSize});
           }},
          {"middle-heads", {7, kSize}, [](B& b, Value x, std::int64_t) { return b.slice(x, 1, 2, kHeads); }},
          {"part-of-row",
           {67},
           [](B& b, Value x, std::int64_t t) {
             return b.reshape(b.slice(x, 1, 31, 30), {t, kHeads, kSize});
           }},
          {"sliced-twice",
           {5, 13},
           [](B& b, Value x, std::int64_t) { return b.slice(b.slice(x, 2, 1, kSize), 1, 1, kHeads); }},
          {"permuted-slice",
           {11, 4},
           [](B& b, Value x, std::int64_t) {
             return b.slice(b.permute(b.slice(x, 1, 1, kSize), {0, 2, 1}), 1, 1, kHeads);
           }},
          {"every-other",
           {kHeads, kSize, 2},
           [](B& b, Value x, std::int64_t t) {
             return b.reshape(b.slice(x, 3, 1, 1), {t, kHeads, kSize});
           }},
          {"rotated-axes", {kSize, 2, kHeads}, [](B& b, Value x, std::int64_t t) {
             return b.reshape(b.slice(b.permute(x, {0, 2, 3, 1}), 1, 1, 1), {t, kHeads, kSize});
           }}};
}

/// The second column of a wider input, so that indices are a view too.
Value strided_indices(ScenarioBuilder& b, Tokens tokens) {
  std::vector<std::int32_t> values;
  for (std::int32_t t = 0; t < tokens.capacity; ++t) values.insert(values.end(), {-7, (t + 2) % 3, -9});
  return b.reshape(b.slice(b.integers(tokens, values, 3), 1, 1, 1), {tokens.capacity});
}

Value apply(Op op, ScenarioBuilder& b, Value x, Tokens tokens) {
  const auto cache = [&] { return b.random_parameter(Op::kState, {DType::kF32, {9, kHeads, kSize}}); };
  const auto other_rows = [&] { return b.activations(tokens, Sizes{kHeads, kSize}); };
  switch (op) {
    case Op::kCast: return b.cast(x, DType::kF32);
    case Op::kAdd: return b.add(other_rows(), x);
    case Op::kMul: return b.mul(x, x);
    case Op::kScale: return b.scale(x, 0.3F);
    case Op::kActivate: return b.activate(x, Activation::kGelu);
    case Op::kGated: return b.gated(other_rows(), x, Activation::kSilu);
    case Op::kRmsNorm: return b.rms_norm(x, b.slice(random_vector(b, kSize + 3), 0, 1, kSize), 1e-5F);
    case Op::kLayerNorm: {
      const Value both = random_vector(b, 2 * kSize);
      const Value weight = b.slice(both, 0, 0, kSize);
      return b.layer_norm(x, weight, b.slice(both, 0, kSize, kSize), 1e-5F);
    }
    case Op::kMatMul: return b.matmul(x, random_matrix(b, DType::kF32, 7, kSize));
    case Op::kGatherRows: return b.gather_rows(x, strided_indices(b, b.tokens(4)));
    case Op::kScatterRows: {
      const Value state = cache();
      return b.scatter_rows(state, strided_indices(b, tokens), x);
    }
    case Op::kRope: {
      const Value positions = strided_indices(b, tokens);
      return b.rope(x, positions, b.slice(random_vector(b, 6), 0, 1, 4), RopePairing::kHalves);
    }
    default: {
      const Value both = cache();
      return b.attention(x, both, both, causal_ranges(b, tokens), 0.5F);
    }
  }
}

}  // namespace

void add_view_cases(std::vector<GraphCase>& cases) {
  for (const Op op :
       {Op::kCast, Op::kAdd, Op::kMul, Op::kScale, Op::kActivate, Op::kGated, Op::kRmsNorm, Op::kLayerNorm,
        Op::kMatMul, Op::kGatherRows, Op::kScatterRows, Op::kRope, Op::kAttention}) {
    for (const Viewing& viewing : viewings()) {
      for (const bool computed : {false, true}) {
        cases.push_back(
            {fmt::format("view/{}/{}/of-{}", to_string(op), viewing.name, computed ? "result" : "input"),
             kSumTolerance, [=](ScenarioBuilder& b) {
               const Tokens tokens = b.tokens(5);
               Value x = b.activations(tokens, viewing.stored);
               if (computed) x = b.scale(x, -1);
               return std::vector{apply(op, b, viewing.view(b, x, tokens.capacity), tokens)};
             }});
      }
    }
  }
}

}  // namespace keel::conformance
