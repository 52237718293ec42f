#include "conformance/divergence.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "conformance/mixed_run.h"
#include "conformance/op_cases.h"
#include "graph/subgraph.h"
#include "keel/backends/devices.h"
#include "plan/planner.h"

namespace keel::conformance {
namespace {

/// How much the errors of all ops together may exceed the tolerance of the coarsest.
constexpr double kAccumulation = 4;

double tolerance_of(const Graph& graph, const Node& node) {
  if (node.op == Op::kMatMul) return std::max(rounding_tolerance(graph[node.inputs[1]].type.dtype), 1e-4);
  if (node.type.dtype == DType::kBF16) return 0x1p-7;
  // The scores of a real model reach hundreds, and exp turns their rounding into a relative error.
  return node.op == Op::kAttention || node.type.dtype == DType::kF16 ? 1e-3 : 1e-4;
}

double error_of(const Outcome& actual, const Outcome& expected) {
  constexpr double kInfinite = std::numeric_limits<double>::infinity();
  if (actual.bytes == expected.bytes) return 0;
  if (expected.type.dtype == DType::kI32) return kInfinite;
  const std::vector<float> got = values_of(actual);
  const std::vector<float> wanted = values_of(expected);
  const auto row_size = static_cast<std::size_t>(expected.type.shape.row_size());
  double worst = 0;
  for (std::size_t row = 0; row < wanted.size(); row += row_size) {
    double peak = std::numeric_limits<float>::min();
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

class Tracer {
 public:
  Tracer(const Graph& graph, const exec::WeightSource& source, Mix mix, Device reference)
      : graph_(graph), source_(source), mix_(std::move(mix)), reference_(std::move(reference)) {
    for (Value value{0}; value.id < std::ssize(graph.nodes()); ++value.id) {
      if (is_computation(graph[value].op)) computations_.push_back(value);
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
  /// The op alone, with the operands of `reference`.
  Result<Scenario> isolate(Value value) const {
    const bool updates_state = graph_[value].op == Op::kScatterRows;
    KEEL_ASSIGN(const Subgraph part,
                extract_subgraph(graph_, {&value, 1}, std::span(&value, updates_state ? 0 : 1)));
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

  Status report(Divergence divergence) {
    KEEL_ASSIGN(Scenario scenario, isolate(divergence.value));
    for (std::size_t i = 0; i < scenario.parameters.size(); ++i) {
      const Node& node = scenario.graph[scenario.graph.parameters()[i]];
      divergence.operands.push_back({node.name, node.type, std::move(scenario.parameters[i])});
    }
    result_.divergence = std::move(divergence);
    return {};
  }

  Status compare_alone(Value value) {
    KEEL_ASSIGN(const Scenario scenario, isolate(value));
    KEEL_ASSIGN(std::vector<Outcome> expected, run_scenario(scenario, reference_));
    KEEL_ASSIGN(const Support support, mix_.devices[0].query(scenario.graph));
    const double tolerance = tolerance_of(graph_, graph_[value]);
    coarsest_ = std::max(coarsest_, tolerance);
    if (support.check_complete(scenario.graph).ok()) {
      KEEL_ASSIGN(const std::vector<Outcome> actual, run_scenario(scenario, mix_.devices[0]));
      const double error = error_of(actual[0], expected[0]);
      if (error > tolerance) return report({value, true, error, tolerance, {}, expected[0], actual[0]});
      ++result_.agreed;
    } else {
      ++result_.declined;
    }
    known_[graph_[value].layout.root.id] = std::move(expected[0]);
    return {};
  }

  /// Runs the computations up to `last` as one graph.
  Result<Divergence> run_up_to(Value last) const {
    const auto end = std::find(computations_.begin(), computations_.end(), last) + 1;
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
    std::copy_if(computations_.begin(), computations_.end(), std::back_inserter(earlier), [&](Value value) {
      return value.id < wrong.value.id && graph_[value].op != Op::kScatterRows;
    });
    for (std::span<const Value> suspects = earlier; !suspects.empty();) {
      const std::size_t middle = suspects.size() / 2;
      KEEL_ASSIGN(Divergence tried, run_up_to(suspects[middle]));
      const bool is_off = tried.error > tried.tolerance;
      suspects = is_off ? suspects.first(middle) : suspects.subspan(middle + 1);
      if (is_off) wrong = std::move(tried);
    }
    return report(std::move(wrong));
  }

  const Graph& graph_;
  const exec::WeightSource& source_;
  Mix mix_;
  Device reference_;
  std::vector<Value> computations_;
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
