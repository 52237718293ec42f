#include <fmt/core.h>

#include "base/checked.h"
#include "conformance/op_cases.h"

namespace keel::conformance {
namespace {

/// With the last and the first row, and with repeats if there are enough.
Value indices(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens, std::int64_t rows) {
  std::vector<std::int32_t> values = {static_cast<std::int32_t>(rows - 1), 0};
  while (std::ssize(values) < tokens.capacity)
    values.push_back(static_cast<std::int32_t>(b.random().between(0, rows - 1)));
  return b.integers(tokens, values);
}

void add_gathers(GraphCases& cases, DType dtype) {
  const double tolerance = is_quantized(dtype) ? kF32Tolerance : kExact;
  const auto add = [&](std::string_view variant, double within, decltype(GraphCase::build) build) {
    cases.push_back({fmt::format("gather_rows/{}/{}", info(dtype).name, variant), within, std::move(build)});
  };
  // The live count, then the table's shape.
  for (Sizes sizes : std::vector<Sizes>{{0, 3, 5}, {1, 1, 1}, {1, 19, 33}, {7, 5, 3, 65}, {70, 37, 300}}) {
    sizes.back() = round_up(sizes.back(), info(dtype).block_size);
    for (const Form form : kForms) {
      add(fmt::format("{}/{}", to_string(sizes), to_string(form)), tolerance, [=](ScenarioBuilder& b) {
        const Value table =
            b.random_parameter(Op::kWeight, {dtype, Shape(std::span(sizes).subspan(1))}, form);
        return std::vector{b.gather_rows(table, indices(b, b.tokens(sizes[0]), sizes[1]))};
      });
    }
  }
  // A tied embedding: the matmul, of zeros, only decides the table's layout.
  add("tied", tolerance, [=](ScenarioBuilder& b) {
    const Value table =
        b.random_parameter(Op::kWeight, {dtype, {37, round_up<std::int64_t>(45, info(dtype).block_size)}});
    const Value rows = b.gather_rows(table, indices(b, b.tokens(40), 37));
    return std::vector{rows, b.matmul(b.scale(rows, 0), table)};
  });
}

void add_scatters(GraphCases& cases, DType dtype) {
  // The live count, then the state's shape.
  for (Sizes sizes : std::vector<Sizes>{
           {0, 3, 5}, {1, 1, 1}, {1, 19, 33}, {7, 5, 3, 17}, {9, 4, 2, 3, 5}, {150, 131, 2, 130}}) {
    sizes.back() = round_up(sizes.back(), info(dtype).block_size);
    for (const Form form : kForms) {
      cases.push_back(
          {fmt::format("scatter_rows/{}/{}/{}", info(dtype).name, to_string(sizes), to_string(form)),
           is_quantized(dtype) ? kCodeTolerance : kExact, [=](ScenarioBuilder& b) {
             Value state = b.random_parameter(Op::kState, {dtype, Shape(std::span(sizes).subspan(1))});
             const auto tokens = b.tokens(sizes[0]);
             const Value before = b.cast(state, DType::kF32);
             const Value where = indices(b, tokens, sizes[1]);
             state = b.scatter_rows(state, where, b.activations(tokens, std::span(sizes).subspan(2), form));
             return std::vector{before, b.gather_rows(state, where)};
           }});
    }
  }
}

}  // namespace

void add_indexing_cases(GraphCases& cases) {
  for (const DType dtype : numeric_types()) add_gathers(cases, dtype);
  for (const DType dtype : kCacheTypes) add_scatters(cases, dtype);
  cases.push_back({"gather_rows/F32/live-table", kExact, [](ScenarioBuilder& b) {
                     const Value table = b.activations(b.tokens(6), Sizes{2, 9});
                     return std::vector{b.gather_rows(table, indices(b, b.tokens(3), 6))};
                   }});
}

}  // namespace keel::conformance
