#include "conformance/random_graph.h"

#include <fmt/core.h>

#include <cmath>

#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

/// Grows a pool of F32 values [tokens, width], whose magnitudes stay near 1. No step amplifies an error by
/// much, and at most two round.
class Grower {
 public:
  Grower(ScenarioBuilder& builder, bool precise)
      : b_(builder), roundings_left_(precise ? 0 : 2), tokens_(b_.tokens(between(1, 9))) {}

  std::vector<Value> grow() {
    pool_.push_back(
        b_.activations(tokens_, Sizes{any_width()}, between(0, 1) == 0 ? Form::kPlain : Form::kSliced));
    for (std::int64_t steps = between(3, 12); steps > 0; --steps) pool_.push_back(step(operand()));
    std::vector<Value> outputs = {pool_.back()};
    for (std::int64_t more = between(0, 2); more > 0; --more) outputs.push_back(any(pool_));
    return outputs;
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) { return b_.random().between(low, high); }
  template <class Items>
  typename Items::value_type any(const Items& items) {
    return items[static_cast<std::size_t>(between(0, std::ssize(items) - 1))];
  }
  std::int64_t any_width() { return any(Sizes{32, 36, 64, 100, 256}); }
  std::int64_t width(Value x) const { return b_.type(x).shape.row_size(); }
  Activation any_activation() { return any(std::array{Activation::kSilu, Activation::kGelu}); }
  Value operand() { return between(0, 2) == 0 ? any(pool_) : pool_.back(); }

  /// One that holds rows of this size.
  DType any_type(std::int64_t row_size) {
    const DType dtype = any(numeric_types());
    return row_size % info(dtype).block_size == 0 ? dtype : DType::kF16;
  }
  DType rounding(DType dtype) {
    if (roundings_left_ == 0) return DType::kF32;
    --roundings_left_;
    return dtype;
  }

  /// Another value as wide as x.
  Value partner(Value x) {
    const Value other = any(pool_);
    if (other == x || width(other) < width(x)) return b_.activations(tokens_, Sizes{width(x)});
    return b_.slice(other, 1, between(0, width(other) - width(x)), width(x));
  }

  Value embedding(Value x) {
    const DType dtype = roundings_left_ > 0 ? any_type(width(x)) : DType::kF32;
    const Value table = b_.random_parameter(Op::kWeight, {dtype, {tokens_.capacity + 3, width(x)}});
    return b_.gather_rows(table, counting(b_, tokens_));
  }

  Value heads(Value x) { return b_.reshape(x, {tokens_.capacity, 2, width(x) / 2}); }
  Value rows(Value x) { return b_.reshape(x, {tokens_.capacity, 2 * width(x)}); }

  Value rotate(Value x) {
    const Value split = heads(x);
    const Value positions = counting(b_, tokens_);
    const Value frequencies = random_vector(b_, between(1, width(x) / 4));
    return rows(b_.rope(split, positions, frequencies,
                        any(std::array{RopePairing::kAdjacent, RopePairing::kHalves})));
  }

  Value attend(Value x) {
    const TensorType type{rounding(any(kFloatTypes)), {tokens_.capacity + 1, 2, width(x) / 2}};
    const Value slots = counting(b_, tokens_);
    const auto stored = [&](Value fresh) {
      const Value split = heads(fresh);
      return b_.scatter_rows(b_.random_parameter(Op::kState, type), slots, split);
    };
    const Value keys = stored(partner(x));
    const Value values = stored(x);
    const Value queries = heads(partner(x));
    const float scale = 0.5F / std::sqrt(static_cast<float>(width(x)));
    return rows(b_.attention(queries, keys, values, causal_ranges(b_, tokens_), scale));
  }

  Value step(Value x) {
    switch (between(0, 12)) {
      case 0: return b_.scale(b_.add(x, partner(x)), 0.7F);
      case 1: return b_.scale(b_.add(x, embedding(x)), 0.7F);
      case 2:
        return b_.mul(x, b_.random_parameter(Op::kWeight, {DType::kF32, {width(x)}}, Form::kPlain, 0.7F));
      case 3: return b_.activate(x, any_activation());
      case 4: {
        const Value up = b_.activations(tokens_, Sizes{width(x)}, Form::kPlain, 0.7F);
        return b_.gated(x, up, any_activation());
      }
      // The large epsilon keeps a norm from magnifying a small row and its errors.
      case 5: return b_.rms_norm(x, random_vector(b_, width(x)), 1);
      case 6: {
        const Value weight = random_vector(b_, width(x));
        return b_.layer_norm(x, weight, random_vector(b_, width(x)), 1);
      }
      case 7: return rotate(x);
      case 8: return attend(x);
      case 9: {
        const Value transposed = b_.permute(heads(x), {0, 2, 1});
        const Value copy = b_.cast(b_.cast(transposed, rounding(any(kFloatTypes))), DType::kF32);
        return b_.reshape(copy, {tokens_.capacity, width(x)});
      }
      default: {
        const DType dtype = rounding(any_type(width(x)));
        return b_.matmul(x, random_matrix(b_, dtype, any_width(), width(x)));
      }
    }
  }

  ScenarioBuilder& b_;
  int roundings_left_;
  ScenarioBuilder::Tokens tokens_;
  std::vector<Value> pool_;
};

}  // namespace

GraphCase random_graph(std::uint64_t seed) {
  const bool precise = seed % 2 == 0;
  return {fmt::format("random/{}", seed), 2 * rounding_tolerance(precise ? DType::kF32 : DType::kQ8_0),
          [=](ScenarioBuilder& b) { return Grower(b, precise).grow(); }};
}

}  // namespace keel::conformance
