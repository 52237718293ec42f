#include "conformance/scenario.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "base/errors.h"
#include "keel/device/array.h"
#include "plan/plan.h"
#include "tensor/codecs.h"

namespace keel::conformance {
namespace {

/// NaN in every float type and scale, and -1 as an index.
constexpr std::byte kPoison{0xFF};

Status fill(const Device& device, const Tensor& tensor, std::byte value) {
  return Array(device, tensor).copy_from(Bytes(tensor.bytes(), value));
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
  const bool permuted = form == Form::kPermuted && free_axes >= 2 && !is_quantized(type.dtype);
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
  KEEL_ASSIGN(Scenario made, builder.finish(outputs));
  made.staging = staging;
  return made;
}

/// Plain storage for an input or an output.
Result<Tensor> LoadedScenario::place(const TensorType& type, Staging staging) {
  if (staging != Staging::kInArena) return device_.allocate({.type = type});
  const TensorType margin{DType::kF16, {info(type.dtype).block_bytes == 4 ? 6 : 3}};
  const std::size_t end = margin.bytes() + round_up(type.bytes(), 2);
  KEEL_ASSIGN(const Tensor arena, device_.allocate_workspace(end + margin.bytes()));
  KEEL_TRY(fill(device_, arena, kPoison));
  for (const std::size_t offset : {std::size_t{0}, end}) {
    KEEL_ASSIGN(margins_.emplace_back(), arena.view(margin, offset));
  }
  return arena.view(type, margin.bytes());
}

Result<LoadedScenario> LoadedScenario::create(const Scenario& scenario, const Device& device,
                                              std::span<const Tensor> given) {
  const Graph& graph = scenario.graph;
  KEEL_ASSIGN(const Support support, device.query(graph));
  KEEL_TRY(support.check_complete(graph));

  LoadedScenario loaded(device);
  std::vector<Tensor> outputs;
  for (const Value output : graph.outputs()) {
    KEEL_ASSIGN(outputs.emplace_back(), loaded.place(graph[output].type, scenario.staging));
    loaded.results_.push_back({to_string(graph, output), outputs.back(), true});
  }
  std::vector<Tensor> parameters(given.begin(), given.end());
  for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
    const Value parameter = graph.parameters()[i];
    StorageRequest request = plan::storage_request(graph, parameter);
    if (i >= given.size() && request.role == Op::kInput && scenario.staging == Staging::kInArena) {
      KEEL_ASSIGN(parameters.emplace_back(), loaded.place(request.type, scenario.staging));
      KEEL_TRY(Array(device, parameters[i]).copy_from(scenario.parameters[i]));
    } else if (i >= given.size()) {
      KEEL_ASSIGN(request.contents, HostBuffer::copy_of(scenario.parameters[i]));
      KEEL_ASSIGN(parameters.emplace_back(), device.allocate(request));
    }
    if (request.role == Op::kState)
      loaded.results_.push_back({to_string(graph, parameter), parameters[i], false});
  }
  KEEL_ASSIGN(loaded.program_, device.compile(graph, parameters, outputs));
  const std::size_t needed = loaded.program_.workspace_bytes();
  if (given.empty() && needed > support.workspace_bytes) {
    return error(StatusCode::kInternal, "the program needs {} bytes of workspace, but the query promised {}",
                 needed, support.workspace_bytes);
  }
  KEEL_ASSIGN(loaded.workspace_, device.allocate_workspace(needed));
  return loaded;
}

Result<std::vector<Outcome>> LoadedScenario::run(std::span<const std::int64_t> live) const {
  for (const Watched& result : results_) {
    if (result.is_output) KEEL_TRY(fill(device_, result.tensor, kUntouched));
  }
  KEEL_TRY(fill(device_, workspace_, kPoison));
  KEEL_ASSIGN(Queue queue, device_.make_queue(QueueStart::kOnWait));
  KEEL_TRY(start(queue, live).wait());

  for (const Tensor& margin : margins_) {
    KEEL_ASSIGN(const Bytes bytes, contents(device_, margin));
    if (bytes != Bytes(bytes.size(), kPoison))
      return error(StatusCode::kInternal, "the run changed bytes beside one of its tensors");
  }
  std::vector<Outcome> outcomes;
  for (const Watched& result : results_) {
    KEEL_ASSIGN(Bytes bytes, contents(device_, result.tensor));
    outcomes.push_back({result.name, result.tensor.type(), std::move(bytes)});
  }
  return outcomes;
}

Result<std::vector<Outcome>> run_scenario(const Scenario& scenario, const Device& device) {
  KEEL_ASSIGN(const LoadedScenario loaded, LoadedScenario::create(scenario, device));
  if (scenario.staging != Staging::kReplayed || scenario.live.empty()) return loaded.run(scenario.live);

  std::vector<Outcome> outcomes;
  std::vector<std::int64_t> live = scenario.live;
  const std::int64_t most = live.back();
  for (const std::int64_t size : {std::min<std::int64_t>(most, 1), most, most / 2}) {
    live.back() = size;
    KEEL_ASSIGN(std::vector<Outcome> replay, loaded.run(live));
    for (Outcome& outcome : replay) {
      outcome.name += fmt::format(" at live size {}", size);
      outcomes.push_back(std::move(outcome));
    }
  }
  return outcomes;
}

std::vector<float> values_of(const Outcome& outcome) {
  std::vector<float> values(static_cast<std::size_t>(outcome.type.shape.element_count()));
  dequantize(outcome.type.dtype, outcome.bytes.data(), values);
  return values;
}

Result<Bytes> contents(const Device& device, const Tensor& tensor) {
  Bytes bytes(tensor.bytes());
  KEEL_TRY(Array(device, tensor).to_host(bytes));
  return bytes;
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
