// The ops of a mixture of experts.

#include <fmt/core.h>

#include <cmath>

#include "base/checked.h"
#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

/// I32 [tokens, used], each below `limit`. The first expert is the favourite, and some are never chosen.
Value choices(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens, std::int64_t used, std::int64_t limit) {
  std::vector<std::int32_t> values(static_cast<std::size_t>(tokens.capacity * (used + 1)));
  for (std::int32_t& value : values)
    value = static_cast<std::int32_t>(
        b.random().between(0, 2) == 0 ? 0 : b.random().between(limit / 3, limit - 1));
  return b.slice(b.integers(tokens, values, used + 1), 1, 1, used);
}

/// Rows with ties, masked values, nothing but those, and NaN.
Value awkward_scores(ScenarioBuilder& b) {
  const std::vector<float> values = {1,         3,  3,      -2,        1,         -INFINITY, 80,
                                     -INFINITY, 81, -1e30F, -INFINITY, -INFINITY, -INFINITY, -INFINITY,
                                     -INFINITY, 0,  NAN,    -INFINITY, 7,         -0.0F};
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return b.parameter(Op::kInput, {DType::kF32, {4, 5}}, {bytes.begin(), bytes.end()});
}

void add_routing(GraphCases& cases) {
  const auto add = [&](std::string name, double tolerance,
                       const std::function<Value(ScenarioBuilder&)>& build) {
    cases.push_back({std::move(name), tolerance, [=](ScenarioBuilder& b) { return std::vector{build(b)}; }});
  };
  for (const Sizes& sizes :
       {Sizes{0, 2, 5}, {1, 1, 1}, {1, 1, 8}, {2, 3, 16}, {5, 1, 128}, {3, 2, 67}, {37, 1, 1031}}) {
    for (const Form form : kForms) {
      const std::string detail = fmt::format("F32/{}/{}", to_string(sizes), to_string(form));
      const auto x = [=](ScenarioBuilder& b) {
        return b.activations(b.tokens(sizes[0]), std::span(sizes).subspan(1), form, 4);
      };
      add("div/" + detail, kF32Tolerance, [=](ScenarioBuilder& b) {
        const Value dividend = x(b);
        return b.div(dividend, random_vector(b, sizes[2]));
      });
      add("maximum/" + detail, kExact, [=](ScenarioBuilder& b) {
        const Value first = x(b);
        return b.maximum(first, random_vector(b, 1));
      });
      add("soft_cap/" + detail, kF32Tolerance, [=](ScenarioBuilder& b) { return b.soft_cap(x(b), 2.5F); });
      const auto beside_x = [=](ScenarioBuilder& b, const Sizes& others) {
        const auto tokens = b.tokens(sizes[0]);
        const Value first = b.activations(tokens, std::span(sizes).subspan(1), form, 4);
        return std::pair(first, b.activations(tokens, others, form, 4));
      };
      add("clamped_gated/" + detail, kF32Tolerance, [=](ScenarioBuilder& b) {
        const auto [gate, up] = beside_x(b, {sizes[1], sizes[2]});
        return b.clamped_gated(gate, up, 1.702F, 3);
      });
      add("weighted_sum/" + detail, kSumTolerance, [=](ScenarioBuilder& b) {
        const auto [rows, routing_weights] = beside_x(b, {sizes[1]});
        return b.weighted_sum(rows, routing_weights);
      });
      // Scaled so that results are near 1.
      add("softmax/" + detail, kSumTolerance,
          [=](ScenarioBuilder& b) { return b.scale(b.softmax(x(b)), static_cast<float>(sizes[2])); });
      add("top_k/" + detail, kExact,
          [=](ScenarioBuilder& b) { return b.top_k(x(b), ceil_div(sizes[2], 7)); });
    }
  }
  for (const std::int32_t count : {1, 2, 4, 16, 32, 128, 1024}) {
    for (const Form form : kForms) {
      add(fmt::format("hadamard/F32/{}/{}", count, to_string(form)), kSumTolerance, [=](ScenarioBuilder& b) {
        return b.hadamard(
            b.activations(b.tokens(count == 4 ? 0 : 2), Sizes{2, 5 * std::int64_t{count}}, form), count);
      });
    }
  }
  add("maximum/F32/awkward", kExact, [](ScenarioBuilder& b) {
    const Value scores = awkward_scores(b);
    return b.maximum(scores, random_vector(b, 5));
  });
  add("softmax/F32/awkward", kF32Tolerance, [](ScenarioBuilder& b) { return b.softmax(awkward_scores(b)); });
  add("top_k/F32/awkward", kExact, [](ScenarioBuilder& b) { return b.top_k(awkward_scores(b), 5); });
}

struct Mixture {
  std::int64_t tokens;
  std::int64_t used;
  std::int64_t x_rows;
  std::int64_t experts;
  std::int64_t rows;
  Form form;
};

Value mix(ScenarioBuilder& b, DType dtype, const Mixture& shape) {
  const auto depth = round_up<std::int64_t>(75, info(dtype).block_size);
  const auto tokens = b.tokens(shape.tokens);
  const Value x = b.activations(tokens, Sizes{shape.x_rows, depth}, shape.form);
  const Value weights = b.random_parameter(shape.form == Form::kPlain ? Op::kWeight : Op::kInput,
                                           {dtype, {shape.experts, shape.rows, depth}}, shape.form,
                                           1 / std::sqrt(static_cast<float>(depth)));
  return b.expert_matmul(x, weights, choices(b, tokens, shape.used, shape.experts));
}

Value own_rows(ScenarioBuilder& b, DType dtype, std::int64_t live) {
  const auto tokens = b.tokens(live);
  const TensorType type{dtype, {tokens.capacity, 7, info(dtype).block_size}};
  const Value tables = b.random_parameter(Op::kInput, type, Form::kSliced, 1, tokens.extent);
  return b.gather_within(tables, choices(b, tokens, 3, 7));
}

Value shared_rows(ScenarioBuilder& b, DType dtype) {
  const Value table = b.random_parameter(Op::kWeight, {dtype, {1, 7, 2 * info(dtype).block_size}});
  return b.gather_within(table, choices(b, b.tokens(5), 3, 7));
}

}  // namespace

void add_expert_cases(GraphCases& cases) {
  add_routing(cases);
  for (const DType dtype : numeric_types()) {
    for (const Mixture& shape : {Mixture{0, 2, 1, 3, 16, Form::kPlain},
                                 {1, 3, 1, 9, 912, Form::kPlain},
                                 {5, 2, 2, 7, 21, Form::kPlain},
                                 {3, 2, 1, 2, 33, Form::kPermuted},
                                 {70, 2, 2, 4, 32, Form::kPlain}}) {
      cases.push_back(
          {fmt::format("expert_matmul/{}/{}/{}", info(dtype).name,
                       to_string(Sizes{shape.tokens, shape.used, shape.x_rows, shape.experts, shape.rows}),
                       to_string(shape.form)),
           rounding_tolerance(dtype), [=](ScenarioBuilder& b) { return std::vector{mix(b, dtype, shape)}; }});
    }
    cases.push_back({fmt::format("gather_within/{}/one-table", info(dtype).name),
                     is_float(dtype) ? kExact : kF32Tolerance,
                     [=](ScenarioBuilder& b) { return std::vector{shared_rows(b, dtype)}; }});
    for (const std::int64_t tokens : {1, 5}) {
      cases.push_back({fmt::format("gather_within/{}/{}x7x3", info(dtype).name, tokens),
                       is_float(dtype) ? kExact : kF32Tolerance,
                       [=](ScenarioBuilder& b) { return std::vector{own_rows(b, dtype, tokens)}; }});
    }
  }
}

}  // namespace keel::conformance
