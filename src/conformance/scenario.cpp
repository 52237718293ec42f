#include "conformance/scenario.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/errors.h"
#include "keel/device/array.h"
#include "plan/plan.h"
#include "tensor/codecs.h"

namespace keel::conformance {
namespace {

/// NaN in every float type and scale, and -1 as an index.
constexpr std::byte kPoison{0xFF};
/// A value that no op produces, so that a write to the padding of an output shows.
constexpr std::byte kUntouched{0x7B};

Result<Tensor> filled(const Device& device, const TensorType& type, std::byte fill) {
  KEEL_ASSIGN(const Array array, Array::from_host(device, type, Bytes(type.bytes(), fill)));
  return array.tensor();
}

std::vector<float> values_of(const Outcome& outcome) {
  std::vector<float> values(static_cast<std::size_t>(outcome.type.shape.element_count()));
  dequantize(outcome.type.dtype, outcome.bytes.data(), values);
  return values;
}

bool is_close(double actual, double expected, double tolerance) {
  if (std::isnan(expected)) return std::isnan(actual);
  return actual == expected || (std::isfinite(expected) &&
                                std::abs(actual - expected) <= tolerance * std::max(1.0, std::abs(expected)));
}

}  // namespace

ScenarioBuilder::Tokens ScenarioBuilder::tokens(std::int64_t live) {
  const std::int64_t capacity = live + random_.between(live == 0 ? 1 : 0, 2);
  live_.push_back(live);
  return {extent(capacity), capacity};
}

Value ScenarioBuilder::parameter(Op role, const TensorType& type, Bytes bytes, Extent extent) {
  if (extent) {
    const auto live = static_cast<std::size_t>(live_[static_cast<std::size_t>(extent.id)]);
    bytes.resize(type.bytes() / static_cast<std::size_t>(type.shape[0]) * live);
    bytes.resize(type.bytes(), kPoison);
  }
  const std::string label = fmt::format("{}{}", to_string(role), parameters_.size());
  parameters_.push_back(std::move(bytes));
  if (role == Op::kInput) return input(label, type, extent);
  return role == Op::kWeight ? weight(label, type) : state(label, type);
}

Value ScenarioBuilder::random_parameter(Op role, const TensorType& type, Form form, float magnitude,
                                        Extent extent) {
  const int last = type.shape.rank() - 1;
  const int free_axes = type.shape.rank() - (extent ? 1 : 0);
  const std::int64_t block = info(type.dtype).block_size;
  const bool sliced = form == Form::kSliced && free_axes >= 1;
  const bool permuted = form == Form::kPermuted && free_axes >= 2 && block == 1;
  TensorType stored = type;
  if (sliced) stored.shape[last] += 3 * block;
  if (permuted) std::swap(stored.shape[last - 1], stored.shape[last]);

  const Value whole = parameter(role, stored, random_tensor(stored, magnitude, random_), extent);
  if (sliced) return slice(whole, last, block, type.shape[last]);
  if (!permuted) return whole;
  std::vector<int> order(static_cast<std::size_t>(last) + 1);
  std::iota(order.begin(), order.end(), 0);
  std::iter_swap(order.end() - 2, order.end() - 1);
  return permute(whole, order);
}

Value ScenarioBuilder::activations(Tokens tokens, std::span<const std::int64_t> inner, Form form,
                                   float magnitude) {
  std::vector<std::int64_t> sizes = {tokens.capacity};
  sizes.insert(sizes.end(), inner.begin(), inner.end());
  return random_parameter(Op::kInput, {DType::kF32, Shape(sizes)}, form, magnitude, tokens.extent);
}

Value ScenarioBuilder::integers(Tokens tokens, std::span<const std::int32_t> values, std::int64_t width) {
  const std::span<const std::byte> bytes = std::as_bytes(values);
  const Shape shape = width == 0 ? Shape{tokens.capacity} : Shape{tokens.capacity, width};
  return parameter(Op::kInput, {DType::kI32, shape}, {bytes.begin(), bytes.end()}, tokens.extent);
}

Result<Scenario> ScenarioBuilder::finish(std::span<const Value> outputs) {
  KEEL_ASSIGN(Graph graph, build(outputs));
  return Scenario{std::move(graph), std::move(parameters_), std::move(live_)};
}

Result<Scenario> GraphCase::scenario() const {
  ScenarioBuilder builder(name);
  const std::vector<Value> outputs = build(builder);
  return builder.finish(outputs);
}

Result<std::vector<Outcome>> run_scenario(const Scenario& scenario, const Device& device) {
  const Graph& graph = scenario.graph;
  KEEL_ASSIGN(const Support support, device.query(graph));
  KEEL_TRY(support.check_complete(graph));

  std::vector<Tensor> parameters;
  std::vector<Tensor> outputs;
  std::vector<std::pair<Value, Tensor>> results;
  for (const Value output : graph.outputs()) {
    KEEL_ASSIGN(outputs.emplace_back(), filled(device, graph[output].type, kUntouched));
    results.emplace_back(output, outputs.back());
  }
  for (const Value parameter : graph.parameters()) {
    StorageRequest request = plan::storage_request(graph, parameter);
    KEEL_ASSIGN(request.contents, HostBuffer::copy_of(scenario.parameters[parameters.size()]));
    KEEL_ASSIGN(parameters.emplace_back(), device.allocate(request));
    if (request.role == Op::kState) results.emplace_back(parameter, parameters.back());
  }
  KEEL_ASSIGN(const Program program, device.compile(graph, parameters, outputs));
  const auto words = static_cast<std::int64_t>(program.workspace_bytes() / 4 + 1);
  KEEL_ASSIGN(const Tensor workspace, filled(device, {DType::kI32, {words}}, kPoison));
  KEEL_ASSIGN(Queue queue, device.make_queue(QueueStart::kOnWait));
  KEEL_TRY(queue.run(program, workspace, scenario.live).wait());

  std::vector<Outcome> outcomes;
  for (const auto& [value, tensor] : results) {
    outcomes.push_back({to_string(graph, value), tensor.type(), Bytes(tensor.bytes())});
    KEEL_TRY(Array(device, tensor).to_host(outcomes.back().bytes));
  }
  return outcomes;
}

Status compare(std::span<const Outcome> actual, std::span<const Outcome> expected, double tolerance) {
  for (std::size_t i = 0; i < expected.size(); ++i) {
    if (actual[i].bytes == expected[i].bytes) continue;
    if (expected[i].type.dtype == DType::kI32)
      return error(StatusCode::kInternal, "{}: the integers differ", expected[i].name);
    const std::vector<float> got = values_of(actual[i]);
    const std::vector<float> wanted = values_of(expected[i]);
    for (std::size_t at = 0; at < wanted.size(); ++at) {
      if (is_close(got[at], wanted[at], tolerance)) continue;
      return error(StatusCode::kInternal, "{}: value {} is {}, and should be {} within {}", expected[i].name,
                   at, got[at], wanted[at], tolerance);
    }
  }
  return {};
}

}  // namespace keel::conformance
