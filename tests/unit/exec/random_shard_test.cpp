// Random graphs, sharded over random ranks, against the whole graph on the reference.

#include <algorithm>
#include <cmath>
#include <random>

#include "conformance/op_cases.h"
#include "conformance/random_graph.h"
#include "exec/team.h"
#include "exec/window.h"
#include "keel/backends/devices.h"
#include "plan/planner.h"
#include "support/status_checks.h"

namespace keel::exec {
namespace {

using conformance::Outcome;
using conformance::Scenario;
using conformance::ScenarioBuilder;
using test::must;

/// Graphs in F32 that hand split values to every op, on every axis. The pool holds [tokens, width].
class SplitGrower {
 public:
  explicit SplitGrower(ScenarioBuilder& builder) : b_(builder), tokens_(b_.tokens(between(1, 5))) {}

  std::vector<Value> grow() {
    pool_.push_back(b_.activations(tokens_, conformance::Sizes{48}));
    for (std::int64_t steps = between(3, 10); steps > 0; --steps) pool_.push_back(step(columns(any())));
    return {pool_.back(), any()};
  }

 private:
  std::int64_t between(std::int64_t low, std::int64_t high) { return b_.random().between(low, high); }
  Value any() { return between(0, 1) == 0 ? pool_.back() : pool_[between(0, std::ssize(pool_) - 1)]; }
  std::int64_t width(Value x) const { return b_.type(x).shape.row_size(); }
  Value weight(const Shape& shape) { return b_.random_parameter(Op::kWeight, {DType::kF32, shape}); }
  Value project(Value x, std::int64_t size) {
    return b_.matmul(x, conformance::random_matrix(b_, DType::kF32, size, width(x)));
  }
  Value columns(Value x) { return between(0, 2) == 0 ? x : project(x, 48 * between(1, 3)); }
  Value heads(Value x, std::int64_t count) {
    return b_.reshape(x, {tokens_.capacity, count, width(x) / count});
  }
  Value flat(Value x) {
    return b_.reshape(b_.cast(x, DType::kF32),
                      {tokens_.capacity, b_.type(x).shape.element_count() / tokens_.capacity});
  }

  Value attend(Value x) {
    const std::int64_t groups = between(1, 3);
    const std::int64_t count = groups * 2 * between(1, 2);
    const Value all = project(x, (count + 2 * groups) * 24);
    const auto part = [&](std::int64_t first, std::int64_t size) {
      return heads(b_.slice(all, 1, first * 24, size * 24), size);
    };
    const TensorType type{DType::kF32, {tokens_.capacity + 1, groups, 24}};
    const Value slots = conformance::counting(b_, tokens_);
    Value keys = b_.random_parameter(Op::kState, type);
    if (between(0, 3) == 0) pool_.push_back(b_.scale(project(flat(b_.gather_rows(keys, slots)), 48), 0.5F));
    keys = b_.scatter_rows(keys, slots, part(count, groups));
    const Value values =
        b_.scatter_rows(b_.random_parameter(Op::kState, type), slots, part(count + groups, groups));
    return flat(b_.attention(part(0, count), keys, values, conformance::causal_ranges(b_, tokens_), 0.1F));
  }

  Value step(Value x) {
    const Value by_heads = heads(x, between(0, 1) == 0 ? 3 : 4);
    const Shape shape = b_.type(by_heads).shape;
    const Value turned = b_.permute(by_heads, {0, 2, 1});
    switch (between(0, 12)) {
      case 0: return b_.gated(x, project(any(), width(x)), Activation::kSilu);
      case 1:
        return flat(b_.add(by_heads, weight(between(0, 1) == 0 ? Shape{shape[1], 1} : Shape{shape[2]})));
      case 2: return flat(b_.rms_norm(by_heads, weight({shape[2]}), 1));
      case 3: return flat(b_.layer_norm(turned, weight({shape[1]}), weight({shape[1]}), 1));
      case 4:
        return flat(b_.rope(between(0, 1) == 0 ? by_heads : turned, conformance::counting(b_, tokens_),
                            weight({1}), RopePairing::kHalves));
      case 5: return flat(b_.reshape(by_heads, {tokens_.capacity, 8, 2, width(x) / 16}));
      case 6: return flat(b_.add(turned, heads(project(any(), width(x)), shape[2])));
      case 7: return project(b_.slice(x, 1, between(0, 24), 24), 48);
      case 8:
        return flat(b_.matmul(between(0, 1) == 0 ? turned : b_.permute(heads(x, shape[1]), {0, 2, 1}),
                              conformance::random_matrix(b_, DType::kF32, shape[1], shape[1])));
      case 9: {  // A split vector, broadcast over the tokens.
        const Value vector = project(weight({40}), width(x));
        return b_.scale(b_.add(x, vector), 0.7F);
      }
      case 10: {  // A tied table.
        const Value table = conformance::random_matrix(b_, DType::kF32, 96, width(x));
        std::vector<std::int32_t> rows(tokens_.capacity);
        for (std::int32_t& row : rows) row = static_cast<std::int32_t>(between(0, 95));
        return b_.matmul(b_.add(x, b_.gather_rows(table, b_.integers(tokens_, rows))), table);
      }
      case 11: return b_.gather_rows(x, conformance::counting(b_, tokens_));
      default: return attend(x);
    }
  }

  ScenarioBuilder& b_;
  ScenarioBuilder::Tokens tokens_;
  std::vector<Value> pool_;
};

/// The outputs of a second run, which sees the state that the first left.
std::vector<Outcome> second_outputs(const Scenario& scenario, Runner& runner) {
  const Graph& graph = scenario.graph;
  std::vector<HostBuffer> inputs;
  for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
    if (graph[graph.parameters()[i]].op == Op::kInput)
      inputs.push_back(must(HostBuffer::copy_of(scenario.parameters[i])));
  }
  std::vector<HostBuffer> outputs;
  for (const Value output : graph.outputs())
    outputs.push_back(must(HostBuffer::allocate(graph[output].type.bytes())));
  for (int run = 0; run < 2; ++run) must(runner.run({0, scenario.live, inputs, outputs}));
  std::vector<Outcome> outcomes;
  for (const Value output : graph.outputs()) {
    const std::span<const std::byte> bytes = outputs[outcomes.size()].bytes();
    outcomes.push_back({to_string(graph, output), graph[output].type, {bytes.begin(), bytes.end()}});
  }
  return outcomes;
}

/// Counts the collectives by kind.
void expect_same_when_sharded(const conformance::GraphCase& test, unsigned seed, std::array<int, 4>& kinds) {
  SCOPED_TRACE(test.name);
  const Scenario scenario = must(test.scenario());
  const std::span graphs(&scenario.graph, 1);
  std::map<std::string, HostBuffer> contents;
  for (const Value parameter : scenario.graph.parameters()) {
    const std::size_t position = contents.size();
    contents[scenario.graph[parameter].name] = must(HostBuffer::copy_of(scenario.parameters[position]));
  }
  const WeightSource whole = [&](const Node& node) { return contents.at(node.name); };
  const std::array reference = {must(open_device("reference"))};
  const plan::Plan plain = must(plan::Planner(graphs, reference).plan());
  Executor alone = must(Executor::create(plain, reference, must(load_weights(plain, reference, whole)),
                                         must(allocate_state(plain, reference, whole))));

  std::mt19937 random(seed);
  std::vector<double> shares(2 + random() % 6);
  std::vector<Device> devices;
  std::vector<plan::LocalRank> local_ranks;
  for (double& share : shares) {
    share = static_cast<double>(local_ranks.size() == 1 ? 1 : random() % 4);
    local_ranks.push_back({local_ranks.size(), {local_ranks.size(), shares.size()}});
    const std::array<std::string, 3> names = {"cpu:threads=1", "reference",
                                              "hostile:decline=20:delay=5:seed=" + std::to_string(random())};
    devices.push_back(must(open_device(names[random() % 3])));
  }
  devices.push_back(must(open_device("cpu:threads=1")));
  const plan::TeamPlan team = must(plan::plan_team(graphs, devices, shares, local_ranks));
  std::map<std::string, plan::Slice> slices;
  for (const plan::RankPlan& rank : team.ranks)
    slices.insert(rank.shards[0].slices.begin(), rank.shards[0].slices.end());
  const WeightSource sliced = [&](const Node& node) {
    const plan::Slice& slice = slices.at(node.name);
    return cut_window(contents.at(slice.whole.name), slice.whole.type, slice.window);
  };
  const auto together =
      must(Team::create(team.ranks, devices, must(load_weights(team.total, devices, sliced)),
                        must(allocate_state(team.total, devices, sliced))));
  EXPECT_TRUE(test::is_ok(conformance::compare(second_outputs(scenario, *together),
                                               second_outputs(scenario, alone), test.tolerance)))
      << to_string(scenario.graph);
  for (const plan::Exchange& exchange : team.ranks[0].shards[0].exchanges)
    ++kinds.at(static_cast<std::size_t>(exchange.collective.kind));
}

TEST(RandomShards, OfTheConformanceGraphsMatchTheWhole) {
  std::array<int, 4> kinds{};
  for (unsigned seed = 1; seed <= 200; ++seed)
    expect_same_when_sharded(conformance::random_graph(seed), seed, kinds);
  EXPECT_GT(std::ranges::min(kinds), 30);
}

TEST(RandomShards, OfGraphsFullOfSplitValuesMatchTheWhole) {
  std::array<int, 4> kinds{};
  for (unsigned seed = 1; seed <= 300; ++seed) {
    expect_same_when_sharded(
        {"split/" + std::to_string(seed), 2 * conformance::rounding_tolerance(DType::kF32),
         [](ScenarioBuilder& builder) { return SplitGrower(builder).grow(); }},
        seed, kinds);
  }
  EXPECT_GT(std::ranges::min(kinds), 30);
}

TEST(RandomShards, OfRecurrentLayersMatchTheWhole) {
  std::array<int, 4> kinds{};
  for (unsigned seed = 1; seed <= 200; ++seed)
    expect_same_when_sharded(conformance::random_recurrent_graph(seed), seed, kinds);
  for (const auto kind :
       {plan::Collective::Kind::kSum, plan::Collective::Kind::kGather, plan::Collective::Kind::kBroadcast})
    EXPECT_GT(kinds.at(static_cast<std::size_t>(kind)), 10);
}

}  // namespace
}  // namespace keel::exec
