#include <fmt/core.h>

#include <cmath>

#include "conformance/op_cases.h"
#include "graph/op_table.h"

namespace keel::conformance {
namespace {

/// The first size is the live one.
std::vector<Sizes> awkward_shapes() {
  return {{1},      {7},       {1, 1},     {0, 5},    {1, 64},     {3, 17},
          {2, 257}, {67, 515}, {5, 3, 33}, {2, 1, 7}, {2, 3, 5, 7}};
}

std::span<const std::int64_t> inner(const Sizes& sizes) { return std::span(sizes).subspan(1); }

/// Makes a case's result from x, and from operands like it.
struct Operands {
  ScenarioBuilder& b;
  ScenarioBuilder::Tokens tokens;
  const Sizes& sizes;
  Form form;

  Value like_x(float magnitude = 1) const { return b.activations(tokens, inner(sizes), form, magnitude); }
  Value fixed(const Shape& shape) const {
    return b.random_parameter(Op::kWeight, {DType::kF32, shape}, form);
  }
  Value row() const { return fixed({sizes.back()}); }
};

void add_for_shapes(GraphCases& cases, std::string_view name, double tolerance, std::size_t least_rank,
                    const std::function<Value(const Operands&)>& make) {
  for (const Sizes& sizes : awkward_shapes()) {
    for (const Form form : kForms) {
      if (sizes.size() < least_rank || (form == Form::kSliced && sizes.size() < 2) ||
          (form == Form::kPermuted && sizes.size() < 3))
        continue;
      cases.push_back({fmt::format("{}/{}/{}", name, to_string(sizes), to_string(form)), tolerance,
                       [=](ScenarioBuilder& b) {
                         return std::vector{make({b, b.tokens(sizes[0]), sizes, form})};
                       }});
    }
  }
}

void add_binary(GraphCases& cases, Op op) {
  const auto add = [&](std::string_view variant, std::size_t least_rank, Value (*second)(const Operands&)) {
    add_for_shapes(cases, fmt::format("{}/F32/{}", to_string(op), variant), kExact, least_rank,
                   [=](const Operands& in) {
                     const Value x = in.like_x();
                     return op == Op::kAdd ? in.b.add(x, second(in)) : in.b.mul(x, second(in));
                   });
  };
  add("same", 1, [](const Operands& in) { return in.like_x(); });
  add("scalar", 1, [](const Operands& in) { return in.fixed({1}); });
  add("row", 2, [](const Operands& in) { return in.row(); });
  add("matrix", 3, [](const Operands& in) { return in.fixed({in.sizes.end()[-2], in.sizes.back()}); });
  add("column", 3, [](const Operands& in) { return in.fixed({in.sizes.end()[-2], 1}); });
  add("per-token", 2,
      [](const Operands& in) { return in.b.activations(in.tokens, Sizes(in.sizes.size() - 1, 1)); });
}

void add_activations(GraphCases& cases, Activation activation, std::string_view name) {
  // The large magnitude reaches both ends of exp's range.
  for (const float magnitude : {2.0F, 100.0F}) {
    add_for_shapes(cases, fmt::format("activate/F32/{}-{}", name, magnitude), kF32Tolerance, 1,
                   [=](const Operands& in) { return in.b.activate(in.like_x(magnitude), activation); });
  }
  add_for_shapes(cases, fmt::format("gated/F32/{}", name), kF32Tolerance, 1, [=](const Operands& in) {
    const Value gate = in.like_x(2);
    return in.b.gated(gate, in.like_x(), activation);
  });
}

/// Every function in the table of ops.
void add_unaries(GraphCases& cases) {
  const std::span<const std::string_view> names = op_def(Op::kUnary).attributes[0].choices;
  for (std::size_t function = 0; function < names.size(); ++function) {
    // The large magnitude reaches both ends of exp's range.
    for (const float magnitude : {2.0F, 100.0F}) {
      add_for_shapes(
          cases, fmt::format("unary/F32/{}-{}", names[function], magnitude), kF32Tolerance, 1,
          [=](const Operands& in) { return in.b.unary(in.like_x(magnitude), static_cast<Unary>(function)); });
    }
  }
}

void add_norms(GraphCases& cases) {
  // At the small magnitude, epsilon dominates.
  for (const float magnitude : {1e-3F, 30.0F}) {
    add_for_shapes(cases, fmt::format("rms_norm/F32/{}", magnitude), kF32Tolerance, 2,
                   [=](const Operands& in) {
                     const Value x = in.like_x(magnitude);
                     return in.b.rms_norm(x, in.row(), 1e-5F);
                   });
    add_for_shapes(cases, fmt::format("layer_norm/F32/{}", magnitude), kF32Tolerance, 2,
                   [=](const Operands& in) {
                     const Value x = in.like_x(magnitude);
                     const Value weight = in.row();
                     return in.b.layer_norm(x, weight, in.row(), 1e-5F);
                   });
  }
}

void add_casts(GraphCases& cases) {
  for (const DTypeInfo& from : all_dtypes()) {
    for (const DType to : from.dtype == DType::kI32 ? std::vector{DType::kI32}
                                                    : std::vector(kFloatTypes.begin(), kFloatTypes.end())) {
      for (const Form form : kForms) {
        // Decoding may round differently, and that can tip the rounding to a 16-bit type.
        const double rounding = to == DType::kF32 ? kF32Tolerance : (to == DType::kF16 ? 0x1p-10 : 0x1p-7);
        cases.push_back(
            {fmt::format("cast/{}/to-{}/{}", from.name, info(to).name, to_string(form)),
             is_quantized(from.dtype) ? rounding : kExact, [=](ScenarioBuilder& b) {
               const TensorType type{from.dtype, {2, 3, is_quantized(from.dtype) ? 2 * from.block_size : 19}};
               return std::vector{
                   b.cast(b.random_parameter(Op::kWeight, type, form, to == DType::kI32 ? 1e9F : 1), to)};
             }});
      }
    }
  }
}

Value rope(ScenarioBuilder& b, const Sizes& sizes, RopePairing pairing, Form form,
           std::int32_t last_position) {
  const auto tokens = b.tokens(sizes[0]);
  const std::int64_t pairs = sizes[3] / 2;
  std::vector<std::int32_t> positions(sizes[0]);
  for (std::int32_t& position : positions)
    position = static_cast<std::int32_t>(b.random().between(0, last_position));
  std::vector<float> frequencies(pairs);
  for (std::int64_t n = 0; n < pairs; ++n)
    frequencies[n] = std::pow(1e4F, -static_cast<float>(n) / static_cast<float>(pairs));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(frequencies));
  const Value x = b.activations(tokens, std::span(sizes).subspan(1, 2), form);
  const Value where = b.integers(tokens, positions);
  return b.rope(x, where, b.parameter(Op::kWeight, {DType::kF32, {pairs}}, {bytes.begin(), bytes.end()}),
                pairing, 1.25F);
}

void add_ropes(GraphCases& cases) {
  // Tokens, heads, head size, and how many of its values rotate.
  const std::vector<Sizes> shapes = {{1, 1, 2, 2},   {0, 2, 8, 8}, {3, 5, 64, 64},
                                     {2, 3, 80, 20}, {5, 2, 7, 6}, {70, 4, 128, 128}};
  for (const Sizes& sizes : shapes) {
    for (const RopePairing pairing : {RopePairing::kAdjacent, RopePairing::kHalves}) {
      for (const Form form : kForms) {
        for (const std::int32_t last : {63, 131071}) {
          // An angle may be rounded to F32.
          const double tolerance = kF32Tolerance + 4 * last * 0x1p-24;
          cases.push_back({fmt::format("rope/F32/{}/{}/{}/to-{}",
                                       pairing == RopePairing::kAdjacent ? "adjacent" : "halves",
                                       to_string(sizes), to_string(form), last),
                           tolerance, [=](ScenarioBuilder& b) {
                             return std::vector{rope(b, sizes, pairing, form, last)};
                           }});
        }
      }
    }
  }
}

}  // namespace

void add_rowwise_cases(GraphCases& cases) {
  add_casts(cases);
  add_binary(cases, Op::kAdd);
  add_binary(cases, Op::kMul);
  add_for_shapes(cases, "scale/F32", kExact, 1,
                 [](const Operands& in) { return in.b.scale(in.like_x(), -0.22F); });
  add_activations(cases, Activation::kSilu, "silu");
  add_activations(cases, Activation::kGelu, "gelu");
  add_unaries(cases);
  add_norms(cases);
  add_ropes(cases);
}

}  // namespace keel::conformance
