// Random graphs, cut at random across random devices, against the reference.

#include <algorithm>
#include <random>

#include "conformance/random_graph.h"
#include "exec/executor.h"
#include "keel/backends/devices.h"
#include "plan/planner.h"
#include "support/spy_device.h"
#include "support/status_checks.h"

namespace keel::exec {
namespace {

using conformance::Outcome;
using conformance::Scenario;
using test::must;

/// The live rows of each output, after `runs` runs that are all under way as soon as they can be.
std::vector<Outcome> execute(const Scenario& scenario, const plan::Plan& plan,
                             std::span<const Device> devices, int runs) {
  const Graph& graph = scenario.graph;
  std::map<std::string, HostBuffer> contents;
  std::vector<HostBuffer> inputs;
  for (std::size_t i = 0; i < graph.parameters().size(); ++i) {
    const Node& node = graph[graph.parameters()[i]];
    contents[node.name] = must(HostBuffer::copy_of(scenario.parameters[i]));
    if (node.op == Op::kInput) inputs.push_back(contents[node.name]);
  }
  const WeightSource source = [&](const Node& node) { return contents.at(node.name); };
  const TensorStore weights = must(load_weights(plan, devices, source));
  const TensorStore state = must(allocate_state(plan, devices, source));
  Executor executor = must(Executor::create(plan, devices, weights, state));

  std::vector<HostBuffer> outputs;
  for (int run = 0; run < runs; ++run) {
    outputs.clear();
    for (const Value output : graph.outputs())
      outputs.push_back(must(HostBuffer::allocate(graph[output].type.bytes())));
    if (executor.under_way() == executor.depth()) must(executor.finish_oldest());
    const Executor::Request request{0, scenario.live, inputs, outputs};
    must(runs == 1 ? executor.run(request) : executor.start(request));
  }
  while (executor.under_way() > 0) must(executor.finish_oldest());

  std::vector<Outcome> outcomes;
  for (const Value output : graph.outputs()) {
    const std::span<const std::byte> bytes = outputs[outcomes.size()].bytes();
    outcomes.push_back({to_string(graph, output), graph[output].type, {bytes.begin(), bytes.end()}});
  }
  return outcomes;
}

struct Tally {
  std::size_t transfers = 0;
  std::size_t shared_arenas = 0;
};

/// With `sharing`, half of the devices work in host memory and decline some ops.
Tally check_mixes(bool sharing,
                  conformance::GraphCase (*make_case)(std::uint64_t) = conformance::random_graph) {
  const std::array reference = {must(open_device("reference"))};
  Tally tally;
  test::Spy sharer;
  sharer.info.shares_host_memory = true;
  sharer.declines = [](const Graph&, const Node& node) {
    return is_computation(node.op) && static_cast<int>(node.op) % 2 == 1;
  };
  for (unsigned seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    const conformance::GraphCase test = make_case(seed);
    const Scenario scenario = must(test.scenario());
    const std::span graphs(&scenario.graph, 1);

    const std::array<std::string, 3> kinds = {"cpu:threads=1", "reference",
                                              "hostile:decline=30:delay=20:seed="};
    std::vector<Device> devices;
    for (std::size_t count = 1 + random() % 4; devices.size() < count;) {
      if (sharing && random() % 2 == 0) {
        devices.push_back(sharer.open());
        continue;
      }
      const std::string& kind = kinds[std::min<std::size_t>(random() % 4, 2)];
      devices.push_back(must(open_device(kind.ends_with('=') ? kind + std::to_string(random()) : kind)));
    }
    std::vector<plan::Stage> stages;
    for (Value first{0}; first.id < std::ssize(scenario.graph.nodes()); first.id += 1 + random() % 6) {
      stages.push_back({first, random() % devices.size()});
    }
    devices.push_back(must(open_device("cpu:threads=1")));

    const plan::Plan plan = must(plan::Planner(graphs, devices, 1).plan(stages));
    tally.transfers += plan.schedules[0].transfers.size();
    for (const plan::Arena& arena : plan.arenas) tally.shared_arenas += arena.group ? 1 : 0;
    const int runs = 1 + seed % 3;
    const auto expected = execute(scenario, must(plan::Planner(graphs, reference).plan()), reference, runs);
    EXPECT_TRUE(
        test::is_ok(conformance::compare(execute(scenario, plan, devices, runs), expected, test.tolerance)));
    for (const Device& device : devices) EXPECT_EQ(device.memory_used(), 0);
  }
  return tally;
}

TEST(RandomMixes, MatchTheReference) { EXPECT_GT(check_mixes(false).transfers, 500); }

TEST(RandomMixes, MatchTheReferenceInSharedArenas) {
  const Tally tally = check_mixes(true);
  EXPECT_GT(tally.transfers, 200);
  EXPECT_GT(tally.shared_arenas, 150);
}

TEST(RandomMixes, OfRecurrentLayersMatchTheReference) {
  EXPECT_GT(check_mixes(true, conformance::random_recurrent_graph).transfers, 200);
}

}  // namespace
}  // namespace keel::exec
