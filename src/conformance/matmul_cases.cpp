#include <fmt/core.h>

#include <cmath>
#include <limits>

#include "base/checked.h"
#include "conformance/op_cases.h"
#include "tensor/codecs.h"

namespace keel::conformance {
namespace {

struct Product {
  std::int64_t tokens;
  std::int64_t rows;
  std::int64_t depth;

  std::string name() const { return to_string(Sizes{tokens, rows, depth}); }
};

Product fit(Product product, DType dtype) {
  product.depth = round_up(product.depth, info(dtype).block_size);
  return product;
}

Value weights(ScenarioBuilder& b, DType dtype, const Product& product, Op role = Op::kWeight,
              Form form = Form::kPlain) {
  const float magnitude = 1 / std::sqrt(static_cast<float>(product.depth));
  return b.random_parameter(role, {dtype, {product.rows, product.depth}}, form, magnitude);
}

Value activations(ScenarioBuilder& b, const Product& product,
                  const std::function<float(std::int64_t, std::int64_t)>& value) {
  const auto tokens = b.tokens(product.tokens);
  std::vector<float> values;
  values.reserve(product.tokens * product.depth);
  for (std::int64_t i = 0; i < product.tokens * product.depth; ++i)
    values.push_back(value(i / product.depth, i % product.depth));
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return b.parameter(Op::kInput, {DType::kF32, {tokens.capacity, product.depth}},
                     {bytes.begin(), bytes.end()}, tokens.extent);
}

/// Multiples of 1/64 that reach 127/64 in every 16 values. No permitted rounding changes them, so a
/// single wrong bit of a weight shows.
Value exact_activations(ScenarioBuilder& b, const Product& product) {
  return activations(b, product, [&](std::int64_t token, std::int64_t k) {
    return static_cast<float>(
               k % 16 == token % 16 || k + 1 == product.depth ? 127 : b.random().between(-127, 127)) /
           64;
  });
}

void add_shapes(GraphCases& cases, DType dtype) {
  const std::vector<Product> products = {
      {0, 5, 32},   {1, 1, 1},      {1, 7, 31},   {1, 16, 64},  {1, 33, 97},  {1, 131, 1100}, {2, 1, 33},
      {2, 17, 257}, {3, 64, 129},   {4, 3, 2053}, {5, 47, 512}, {6, 9, 7},    {7, 65, 321},   {8, 32, 256},
      {9, 5, 769},  {13, 79, 1301}, {17, 15, 63}, {31, 2, 160}, {33, 31, 95}, {65, 67, 545},  {293, 19, 35}};
  for (const Product& wanted : products) {
    const Product product = fit(wanted, dtype);
    cases.push_back({fmt::format("matmul/{}/{}/exact", info(dtype).name, product.name()), kSumTolerance,
                     [=](ScenarioBuilder& b) {
                       const Value x = exact_activations(b, product);
                       return std::vector{b.matmul(x, weights(b, dtype, product))};
                     }});
    cases.push_back({fmt::format("matmul/{}/{}/rounded", info(dtype).name, product.name()),
                     rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
                       const Value x = b.activations(b.tokens(product.tokens), Sizes{product.depth});
                       return std::vector{b.matmul(x, weights(b, dtype, product))};
                     }});
  }
}

/// Rows of the largest mantissa with either sign, of zeros, and of F16's subnormals.
Bytes extreme_floats(const TensorType& type) {
  const float largest = (type.dtype == DType::kBF16 ? 255.0F / 128 : 2047.0F / 1024) / 8;
  const std::array<float, 4> values = {largest, -largest, 0, 0x1.8p-16F};
  Bytes bytes(type.bytes());
  for (std::size_t row = 0; row * type.row_bytes() < bytes.size(); ++row) {
    quantize(type.dtype, std::vector<float>(type.shape.row_size(), values[row % values.size()]),
             &bytes[row * type.row_bytes()]);
  }
  return bytes;
}

/// Weights and activations at their limits, where a narrow integer sum would overflow.
Value extremes(ScenarioBuilder& b, DType dtype, const Product& product) {
  const Value x = activations(b, product, [](std::int64_t token, std::int64_t /*k*/) {
    return (token % 2 == 0 ? 127.0F : -127.0F) / 4096;
  });
  const TensorType type{dtype, {product.rows, product.depth}};
  if (is_float(dtype)) return b.matmul(x, b.parameter(Op::kWeight, type, extreme_floats(type)));
  Bytes bytes = random_tensor(type, 1 / std::sqrt(static_cast<float>(product.depth)), b.random());
  constexpr std::array<std::uint8_t, 4> kPatterns = {0x00, 0xFF, 0x80, 0x7F};
  const std::size_t block_bytes = info(dtype).block_bytes;
  for (std::size_t block = 0; block < bytes.size(); block += block_bytes) {
    const auto pattern = std::byte{kPatterns[block / type.row_bytes() % kPatterns.size()]};
    fill_codes(dtype, pattern, &bytes[block]);
  }
  return b.matmul(x, b.parameter(Op::kWeight, type, std::move(bytes)));
}

void add_operands(GraphCases& cases, DType dtype, std::int64_t tokens) {
  const Product product = fit({tokens, 21, 75}, dtype);
  const auto add = [&](std::string_view variant, double tolerance, decltype(GraphCase::build) build) {
    cases.push_back({fmt::format("matmul/{}/{}/{}", info(dtype).name, product.name(), variant), tolerance,
                     std::move(build)});
  };
  for (const Form form : kForms) {
    add(fmt::format("{}-input-as-weight", to_string(form)), kSumTolerance, [=](ScenarioBuilder& b) {
      const Value x = exact_activations(b, product);
      return std::vector{b.matmul(x, weights(b, dtype, product, Op::kInput, form))};
    });
    add(fmt::format("{}-batched-x", to_string(form)), rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
      const Value x = b.activations(b.tokens(tokens), Sizes{3, product.depth}, form);
      return std::vector{b.matmul(x, weights(b, dtype, product))};
    });
  }
  add("rows-of-weight", kSumTolerance, [=](ScenarioBuilder& b) {
    const Value x = exact_activations(b, product);
    return std::vector{b.matmul(x, b.slice(weights(b, dtype, product), 0, 3, 17))};
  });
  add("f16-activations", rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
    const auto live = b.tokens(tokens);
    const TensorType type{DType::kF16, {live.capacity, product.depth}};
    const Value x = b.random_parameter(Op::kInput, type, Form::kSliced, 1, live.extent);
    return std::vector{b.matmul(b.cast(x, DType::kF32), weights(b, dtype, product))};
  });
  add("beside-others", kSumTolerance, [=](ScenarioBuilder& b) {
    const Value x = exact_activations(b, product);
    std::vector<Value> results;
    for (const DType each : {dtype, DType::kF16, dtype})
      results.push_back(b.matmul(x, weights(b, each, product)));
    return results;
  });
  // The largest number below a power of two, alone, is where a fixed-point scale would overflow.
  add("lone-value", rounding_tolerance(dtype), [=](ScenarioBuilder& b) {
    const Value x = activations(b, product, [](std::int64_t token, std::int64_t k) {
      return k == token ? std::nextafter(2.0F, 0.0F) : 0.0F;
    });
    return std::vector{b.matmul(x, weights(b, dtype, product))};
  });
  // One token's NaN must reach its results and no other's, and zeros must not become NaN.
  add("nan-and-zeros", kSumTolerance, [=](ScenarioBuilder& b) {
    const Value x = activations(b, product, [](std::int64_t token, std::int64_t k) {
      return token == 0 && k == 40 ? std::numeric_limits<float>::quiet_NaN() : 0.0F;
    });
    return std::vector{b.matmul(x, weights(b, dtype, product))};
  });
  add("extremes", kSumTolerance,
      [=](ScenarioBuilder& b) { return std::vector{extremes(b, dtype, product)}; });
}

}  // namespace

void add_matmul_cases(GraphCases& cases) {
  for (const DType dtype : numeric_types()) {
    add_shapes(cases, dtype);
    add_operands(cases, dtype, 1);
    add_operands(cases, dtype, 6);
  }
}

}  // namespace keel::conformance
