#include "conformance/op_cases.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/strings.h"
#include "conformance/random_graph.h"
#include "graph/op_table.h"
#include "tensor/codecs.h"
#include "tensor/traits.h"

namespace keel::conformance {

std::vector<GraphCase> op_cases() {
  std::vector<GraphCase> cases;
  add_rowwise_cases(cases);
  add_matmul_cases(cases);
  add_indexing_cases(cases);
  add_attention_cases(cases);
  add_expert_cases(cases);
  add_recurrent_cases(cases);
  add_head_cases(cases);
  add_sparse_cases(cases);
  return cases;
}

std::vector<GraphCase> graph_cases() {
  std::vector<GraphCase> cases = op_cases();
  add_view_cases(cases);
  add_fusion_cases(cases);
  add_layer_cases(cases);
  for (std::uint64_t seed = 0; seed < 120; ++seed) cases.push_back(random_graph(seed));
  for (std::uint64_t seed = 0; seed < 12; ++seed) cases.push_back(random_recurrent_graph(seed));

  // A prime, so that the choice does not fall in step with any loop over types or forms.
  constexpr std::size_t kEvery = 11;
  const std::size_t count = cases.size();
  for (std::size_t i = 0; i + 1 < count; i += kEvery) {
    cases.push_back({cases[i].name + "/replayed", cases[i].tolerance, cases[i].build, Staging::kReplayed});
    const GraphCase next = cases[i + 1];
    cases.push_back({next.name + "/in-arena", next.tolerance, next.build, Staging::kInArena});
  }
  return cases;
}

double rounding_tolerance(DType weights) {
  if (is_quantized(weights)) return 0.05;
  if (weights == DType::kF32) return kSumTolerance;
  return weights == DType::kF16 ? 0.003 : 0.02;
}

double narrow_format_tolerance(const DeviceInfo& device, const Graph& graph) {
  if (std::ranges::none_of(graph.nodes(), is_matmul, &Node::op)) return 0;
  for (const auto& [key, value] : device.properties) {
    const int bits = key == "matmul_bits" ? parse_number<int>(value).value_or(0) : 0;
    if (bits >= 8) return std::ldexp(16, -bits);
  }
  return 0;
}

Value random_matrix(ScenarioBuilder& b, DType dtype, std::int64_t rows, std::int64_t depth) {
  const float magnitude = 1 / std::sqrt(static_cast<float>(depth));
  return b.random_parameter(Op::kWeight, {dtype, {rows, depth}}, Form::kPlain, magnitude);
}

Value random_vector(ScenarioBuilder& b, std::int64_t size) {
  return b.random_parameter(Op::kWeight, {DType::kF32, {size}});
}

Value whole_numbers(ScenarioBuilder& b, Op role, const TensorType& type, Extent extent) {
  std::vector<float> values(static_cast<std::size_t>(type.shape.element_count()));
  for (float& value : values) value = static_cast<float>(b.random().between(-3, 3));
  Bytes bytes(type.bytes());
  quantize(type.dtype, values, bytes.data());
  return b.parameter(role, type, std::move(bytes), extent);
}

Value counting(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens) {
  std::vector<std::int32_t> values(static_cast<std::size_t>(tokens.capacity));
  std::iota(values.begin(), values.end(), 0);
  return b.integers(tokens, values);
}

Value causal_ranges(ScenarioBuilder& b, ScenarioBuilder::Tokens tokens) {
  std::vector<std::int32_t> ranges;
  for (std::int32_t t = 0; t < tokens.capacity; ++t) ranges.insert(ranges.end(), {0, t + 1});
  return b.integers(tokens, ranges, 2);
}

std::vector<DType> numeric_types() {
  std::vector<DType> types;
  for (const DTypeInfo& type : all_dtypes()) {
    if (is_weight_type(type.dtype)) types.push_back(type.dtype);
  }
  return types;
}

std::string_view to_string(Form form) {
  if (form == Form::kPlain) return "plain";
  return form == Form::kSliced ? "sliced" : "permuted";
}

std::string to_string(const Sizes& sizes) {
  std::string text;
  for (const std::int64_t size : sizes) text += (text.empty() ? "" : "x") + std::to_string(size);
  return text;
}

}  // namespace keel::conformance
