#include "conformance/divergence.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>

#include "conformance/mixed_run.h"
#include "conformance/op_cases.h"
#include "conformance/product.h"
#include "graph/mixers.h"
#include "graph/op_table.h"
#include "graph/subgraph.h"
#include "keel/backends/devices.h"
#include "keel/tensor/dequantize.h"
#include "plan/planner.h"

namespace keel::conformance {
namespace {

/// For F32 arithmetic on real data.
constexpr double kOpTolerance = 1e-4;
/// How much the errors of all ops together may exceed the tolerance of the coarsest.
constexpr double kAccumulation = 4;

double tolerance_of(const Graph& graph, const Node& node) {
  if (is_matmul(node.op)) return std::max(rounding_tolerance(graph[node.inputs[1]].type.dtype), kOpTolerance);
  if (node.type.dtype == DType::kQ8_0) return kCodeTolerance;
  if (node.type.dtype == DType::kBF16) return 0x1p-7;
  // The scores of a real model reach hundreds, and exp turns their rounding into a relative error.
  return is_attention(node.op) || node.type.dtype == DType::kF16 ? 1e-3 : kOpTolerance;
}

/// Each row's differences count against its largest magnitude, or against its entry of `floors` if that is
/// more.
double error_of(const Outcome& actual, const Outcome& expected, std::span<const double> floors = {}) {
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (actual.bytes == expected.bytes) return 0;
  if (expected.type.dtype == DType::kI32) return kInfinite;
  const std::vector<float> got = values_of(actual);
  const std::vector<float> wanted = values_of(expected);
  const auto row_size = static_cast<std::size_t>(expected.type.shape.row_size());
  double worst = 0;
  for (std::size_t row = 0; row < wanted.size(); row += row_size) {
    double peak = std::numeric_limits<float>::min();
    if (!floors.empty()) peak = std::max(peak, floors[row / row_size]);
    double difference = 0;
    for (std::size_t i = row; i < row + row_size; ++i) {
      if (std::isfinite(wanted[i])) peak = std::max<double>(peak, std::abs(wanted[i]));
      if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i]))) continue;
      if (!std::isfinite(got[i]) || !std::isfinite(wanted[i])) return kInfinite;
      difference = std::max(difference, std::abs(static_cast<double>(got[i]) - wanted[i]));
    }
    worst = std::max(worst, difference / peak);
  }
  return worst;
}

/// For each row of a product, the size that the error of rounding x follows: x's largest value, which sets
/// the step, times half the typical length of a row of the weight. One outlier in x can make this far more
/// than the result. `probe` is the weight's product with values of about +1 and -1.
std::vector<double> rounding_floors(const Outcome& x, const Outcome& probe) {
  const std::vector<float> lengths = values_of(probe);
  const double squares = std::inner_product(lengths.begin(), lengths.end(), lengths.begin(), 0.0);
  const double length = std::sqrt(squares / static_cast<double>(lengths.size()));
  const std::vector<float> values = values_of(x);
  std::vector<double> floors(static_cast<std::size_t>(probe.type.shape.row_count()));
  for (std::size_t i = 0; i < values.size(); ++i) {
    double& floor = floors[i * floors.size() / values.size()];
    const double size = std::abs(values[i]) * length / 2;
    if (std::isfinite(size)) floor = std::max(floor, size);
  }
  return floors;
}

/// The size that the error of holding a 16-bit weight in fixed point follows, for an x of about +1 and -1:
/// the greatest length of a row if each value were the largest of its run. Only outliers make it more than
/// the results.
double fixed_point_floor(const TensorType& type, const Bytes& weight) {
  constexpr std::size_t kRun = 32;
  if (type.dtype != DType::kF16 && type.dtype != DType::kBF16) return 0;
  std::vector<float> row(static_cast<std::size_t>(type.shape.row_size()));
  double most = 0;
  for (std::size_t at = 0; at < weight.size(); at += type.row_bytes()) {
    dequantize(type.dtype, &weight[at], row);
    double squares = 0;
    for (std::size_t first = 0; first < row.size(); first += kRun) {
      const std::span run = std::span(row).subspan(first, std::min(kRun, row.size() - first));
      const double largest = std::ranges::max(run, {}, [](float value) { return std::abs(value); });
      squares += largest * largest * static_cast<double>(run.size());
    }
    if (std::isfinite(squares)) most = std::max(most, squares);
  }
  return std::sqrt(most);
}

/// Runs a graph of one op, and returns the op's results in their order.
Result<std::vector<Outcome>> run_op(const Scenario& scenario, const Device& device) {
  KEEL_ASSIGN(std::vector<Outcome> outcomes, run_scenario(scenario, device));
  const Graph& graph = scenario.graph;
  std::vector<Value> watched(graph.outputs().begin(), graph.outputs().end());
  std::ranges::copy_if(graph.parameters(), std::back_inserter(watched),
                       [&](Value parameter) { return graph[parameter].op == Op::kState; });
  std::vector<Outcome> results;
  for (const Value result : graph.results({static_cast<std::int32_t>(graph.nodes().size() - 1)})) {
    const auto position = std::ranges::find(watched, graph[result].layout.root) - watched.begin();
    results.push_back(std::move(outcomes[static_cast<std::size_t>(position)]));
  }
  return results;
}

class Tracer {
 public:
  Tracer(const Graph& graph, const exec::WeightSource& source, Mix mix, Device reference)
      : graph_(graph), source_(source), mix_(std::move(mix)), reference_(std::move(reference)) {
    for (Value value{0}; value.id < std::ssize(graph.nodes()); ++value.id) {
      if (is_computation(graph[value].op) && graph[value].op != Op::kResult) computations_.push_back(value);
    }
  }

  Result<Comparison> compare(const ProgressCallback& progress) && {
    KEEL_ASSIGN(const plan::Plan plan, plan::Planner({&graph_, 1}, mix_.devices, mix_.spare).plan());
    for (const plan::Fallback& fallback : plan.fallbacks) result_.fallbacks.push_back(fallback.value);
    for (std::size_t i = 0; i < computations_.size() && !result_.divergence; ++i) {
      if (progress && !progress({"comparing", i, computations_.size()}))
        return Status(StatusCode::kCancelled, "the comparison was cancelled");
      KEEL_TRY(compare_alone(computations_[i]).within(to_string(graph_, computations_[i])));
    }
    if (result_.divergence) return std::move(result_);
    KEEL_TRY(compare_together());
    for (const Value parameter : graph_.parameters()) {
      if (known_.contains(parameter.id)) result_.states[graph_[parameter].name] = known_[parameter.id].bytes;
    }
    return std::move(result_);
  }

 private:
  /// The results of an op that are not versions of a state.
  std::span<const Value> new_values(Value value) const {
    const std::span<const Value> results = graph_.results(value);
    return results.first(static_cast<std::size_t>(op_def(graph_[results[0]].op).new_values));
  }

  /// Makes a scenario of the op alone, with the operands that `reference` computed.
  Result<Scenario> isolate(Value value) const {
    KEEL_ASSIGN(const Subgraph part, extract_subgraph(graph_, {&value, 1}, new_values(value)));
    Scenario scenario{part.graph, {}, {graph_.capacities().begin(), graph_.capacities().end()}};
    for (const Value parameter : part.graph.parameters()) {
      const Value root = graph_[part.origin(parameter)].layout.root;
      if (const auto found = known_.find(root.id); found != known_.end()) {
        scenario.parameters.push_back(found->second.bytes);
        continue;
      }
      KEEL_ASSIGN(const HostBuffer given, source_(graph_[root]));
      scenario.parameters.emplace_back(given.data(), given.data() + given.size())
          .resize(graph_[root].type.bytes());
      given.evict();
    }
    return scenario;
  }

  void report(Divergence divergence, Scenario scenario) {
    for (std::size_t i = 0; i < scenario.parameters.size(); ++i) {
      const Node& node = scenario.graph[scenario.graph.parameters()[i]];
      divergence.operands.push_back({node.name, node.type, std::move(scenario.parameters[i])});
    }
    result_.divergence = std::move(divergence);
  }

  /// Returns whether all of the device's results are right, and reports the first that is not.
  Result<bool> agrees(Value value, const Scenario& scenario, std::span<const Outcome> expected,
                      double tolerance, std::span<const double> floors = {}) {
    KEEL_ASSIGN(const std::vector<Outcome> actual, run_op(scenario, mix_.devices[0]));
    for (std::size_t i = 0; i < expected.size(); ++i) {
      const double error = error_of(actual[i], expected[i], floors);
      if (error <= tolerance) continue;
      report({graph_.results(value)[i], true, error, tolerance, {}, expected[i], actual[i]}, scenario);
      return false;
    }
    return true;
  }

  double narrow_tolerance(const Graph& graph) const {
    return narrow_format_tolerance(mix_.devices[0].info(), graph);
  }

  /// A device may round x, which hides small faults. So the weight first multiplies an x that no rounding
  /// changes.
  Result<bool> product_agrees(Value value, Scenario& scenario, std::span<const Outcome> expected,
                              double tolerance) {
    const Graph& graph = scenario.graph;
    const auto root_of = [&](std::size_t operand) {
      return graph[graph[graph.outputs()[0]].inputs[operand]].layout.root;
    };
    const auto bytes_of_root = [&](Value root) -> Bytes& {
      const auto position = std::find(graph.parameters().begin(), graph.parameters().end(), root);
      return scenario.parameters[static_cast<std::size_t>(position - graph.parameters().begin())];
    };
    const Value root = root_of(0);
    Bytes& bytes = bytes_of_root(root);
    Random random(0);
    Outcome x{"x", graph[root].type, std::exchange(bytes, unroundable_values(graph[root].type, random))};
    KEEL_ASSIGN(const std::vector<Outcome> probe, run_op(scenario, reference_));
    const std::vector<double> floors(static_cast<std::size_t>(probe[0].type.shape.row_count()),
                                     fixed_point_floor(graph[root_of(1)].type, bytes_of_root(root_of(1))));
    KEEL_ASSIGN(const bool exact,
                agrees(value, scenario, probe, std::max(kOpTolerance, narrow_tolerance(graph)), floors));
    if (!exact) return false;
    bytes = x.bytes;
    return agrees(value, scenario, expected, tolerance, rounding_floors(x, probe[0]));
  }

  Status compare_alone(Value value) {
    KEEL_ASSIGN(Scenario scenario, isolate(value));
    KEEL_ASSIGN(std::vector<Outcome> expected, run_op(scenario, reference_));
    KEEL_ASSIGN(const Support support, mix_.devices[0].query(scenario.graph));
    const double tolerance = std::max(tolerance_of(graph_, graph_[value]), narrow_tolerance(scenario.graph));
    coarsest_ = std::max(coarsest_, tolerance);
    if (support.check_complete(scenario.graph).ok()) {
      KEEL_ASSIGN(const bool right, graph_[value].op == Op::kMatMul
                                        ? product_agrees(value, scenario, expected, tolerance)
                                        : agrees(value, scenario, expected, tolerance));
      result_.agreed += right ? 1 : 0;
    } else {
      ++result_.declined;
    }
    for (std::size_t i = 0; i < expected.size(); ++i)
      known_[graph_[graph_.results(value)[i]].layout.root.id] = std::move(expected[i]);
    return {};
  }

  /// Runs the computations up to `last` as one graph.
  Result<Divergence> run_up_to(Value last) const {
    const auto end = std::ranges::find(computations_, graph_.results(last).front()) + 1;
    KEEL_ASSIGN(const Subgraph part, extract_subgraph(graph_, {computations_.begin(), end}, {&last, 1}));
    KEEL_ASSIGN(const MixedRun run, run_mixed(part.graph, graph_.capacities(), source_, mix_));
    const Outcome& expected = known_.at(last.id);
    const Outcome& actual = run.outcomes[0];
    return Divergence{last,     false, error_of(actual, expected), kAccumulation * coarsest_, {},
                      expected, actual};
  }

  Status compare_together() {
    for (const Value output : graph_.outputs()) {
      KEEL_ASSIGN(Divergence whole, run_up_to(output));
      result_.output_error = std::max(result_.output_error, whole.error);
      if (whole.error > whole.tolerance) return bisect(std::move(whole));
    }
    return {};
  }

  /// Finds an op that is off while the one before it is not.
  Status bisect(Divergence wrong) {
    std::vector<Value> earlier;
    for (const Value op : computations_) {
      std::ranges::copy_if(new_values(op), std::back_inserter(earlier),
                           [&](Value value) { return value.id < wrong.value.id; });
    }
    for (std::span<const Value> suspects = earlier; !suspects.empty();) {
      const std::size_t middle = suspects.size() / 2;
      KEEL_ASSIGN(Divergence tried, run_up_to(suspects[middle]));
      const bool is_off = tried.error > tried.tolerance;
      suspects = is_off ? suspects.first(middle) : suspects.subspan(middle + 1);
      if (is_off) wrong = std::move(tried);
    }
    KEEL_ASSIGN(Scenario scenario, isolate(wrong.value));
    report(std::move(wrong), std::move(scenario));
    return {};
  }

  const Graph& graph_;
  const exec::WeightSource& source_;
  Mix mix_;
  Device reference_;
  std::vector<Value> computations_;        ///< The first result of each op.
  std::map<std::int32_t, Outcome> known_;  ///< What `reference` computed, by the node that owns the memory.
  double coarsest_ = 0;
  Comparison result_;
};

}  // namespace

Result<Comparison> find_divergence(const Graph& graph, const exec::WeightSource& source, const Device& device,
                                   const ProgressCallback& progress) {
  KEEL_ASSIGN(const Device cpu, open_device("cpu"));
  KEEL_ASSIGN(const Device reference, open_device("reference"));
  return Tracer(graph, source, {{device, cpu}, 1}, reference).compare(progress);
}

}  // namespace keel::conformance
