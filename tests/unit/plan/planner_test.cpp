#include "plan/planner.h"

#include <algorithm>

#include "keel/graph/builder.h"
#include "plan/budget.h"
#include "plan/shard.h"
#include "plan/split.h"
#include "support/spy_device.h"

namespace keel::plan {
namespace {

using test::fails_with;
using test::must;
using Sizes = std::vector<std::size_t>;

/// Each block is a matmul with its own weight, an add of a shared one, and a trip through its state.
Graph chain(std::int64_t capacity, int blocks, std::vector<Value>* firsts = nullptr) {
  GraphBuilder b;
  const Extent rows = b.extent(capacity);
  const Value index = b.input("index", {DType::kI32, {capacity}}, rows);
  const Value bias = b.weight("bias", {DType::kF32, {16}});
  Value x = b.input("x", {DType::kF32, {capacity, 16}}, rows);
  for (int block = 0; block < blocks; ++block) {
    const std::string number = std::to_string(block);
    x = b.matmul(x, b.weight("w" + number, {DType::kF32, {16, 16}}));
    if (firsts != nullptr) firsts->push_back(x);
    x = b.add(x, bias);
    x = b.gather_rows(b.scatter_rows(b.state("s" + number, {DType::kF32, {64, 16}}), index, x), index);
  }
  return must(b.build({x}));
}

auto declining(Op op) {
  return [op](const Graph&, const Node& node) { return node.op == op; };
}

class PlannerTest : public testing::Test {
 protected:
  /// One device for each block. Device 3 is spare.
  Result<Plan> plan_for(const Sizes& preferred) {
    std::vector<Value> firsts;
    const auto blocks = static_cast<int>(preferred.size());
    const std::array graphs = {chain(1, blocks, &firsts), chain(32, blocks)};
    std::vector<Stage> stages;
    for (const std::size_t device : preferred) stages.push_back({firsts[stages.size()], device});
    return Planner(graphs, devices, 1).plan(stages);
  }

  static Sizes homes(const Plan& plan, std::string_view name) {
    Sizes found;
    for (const Resident& resident : plan.residents) {
      if (resident.node.name == name) found.push_back(resident.device);
    }
    return found;
  }

  std::array<test::Spy, 4> spies;
  std::array<Device, 4> devices = {spies[0].open(), spies[1].open(), spies[2].open(), spies[3].open()};
};

TEST_F(PlannerTest, OneDeviceRunsOneProgramAndNoOtherIsAsked) {
  const Plan plan = must(plan_for({1, 1, 1}));
  for (const Schedule& schedule : plan.schedules) EXPECT_EQ(schedule.parts.size(), 1);
  EXPECT_EQ(plan.depth, 1);
  EXPECT_EQ(plan.staging_bytes(), 0);
  EXPECT_EQ(spies[0].set_up_calls + spies[2].set_up_calls + spies[3].set_up_calls, 0);
  EXPECT_EQ(devices[1].memory_used(), 0);
}

TEST_F(PlannerTest, OnlyTheValueBetweenTwoStagesMoves) {
  const Plan plan = must(plan_for({0, 0, 2}));
  for (const Schedule& schedule : plan.schedules) {
    ASSERT_EQ(schedule.transfers.size(), 1);
    EXPECT_EQ(schedule.transfers[0].from, 0);
    EXPECT_EQ(schedule.transfers[0].to, 2);
  }
  EXPECT_EQ(plan.staging_bytes(), 32 * 16 * 4);
  EXPECT_EQ(plan.depth, 2);
  EXPECT_EQ(homes(plan, "bias"), (Sizes{0, 2}));
  const std::size_t matrix =
      must(devices[0].storage_bytes({{DType::kF32, {16, 16}}, Op::kWeight, std::array{Use{Op::kMatMul, 1}}}));
  EXPECT_EQ(plan.footprints[0].weights, 2 * matrix + 64);
  EXPECT_EQ(plan.footprints[2].weights, matrix + 64);
  EXPECT_EQ(plan.footprints[2].state, 4096);
  EXPECT_EQ(plan.footprints[1].total(), 0);
  EXPECT_TRUE(plan.fallbacks.empty());
}

TEST_F(PlannerTest, ADeclinedOpTriesTheNextListedDeviceThenTheEarlierThenTheSpare) {
  for (const auto& [decliner, home] : {std::pair{1, 2}, {2, 0}, {0, 3}}) {
    spies[decliner].declines = declining(Op::kAdd);
    const Plan plan = must(plan_for({1}));
    EXPECT_EQ(homes(plan, "bias"), Sizes(1, home));
    EXPECT_EQ(homes(plan, "w0"), Sizes{1});
    ASSERT_EQ(plan.fallbacks.size(), 1);
    EXPECT_EQ(plan.fallbacks[0].preferred, 1);
    EXPECT_EQ(plan.fallbacks[0].device, home);
  }
  spies[3].declines = declining(Op::kAdd);
  EXPECT_TRUE(fails_with(plan_for({1}), StatusCode::kUnsupported, {"cannot run", "add("}));
}

TEST_F(PlannerTest, AStateGoesToADeviceThatTakesAllItsOps) {
  spies[0].declines = declining(Op::kGatherRows);
  spies[1].declines = declining(Op::kScatterRows);
  const Plan plan = must(plan_for({0}));
  EXPECT_EQ(homes(plan, "s0"), Sizes{2});
  EXPECT_EQ(plan.fallbacks.size(), 2);
}

/// A projection, a gated delta rule with 4 key heads and 8 heads, and another projection.
Graph recurrent_layer() {
  GraphBuilder b;
  const Value x = b.input("x", {DType::kF32, {3, 16}});
  const auto project = [&](const char* name, std::int64_t size) {
    return b.matmul(x, b.weight(name, {DType::kF32, {size, 16}}));
  };
  const Value k = b.reshape(project("k", 128), {3, 4, 32});
  const Value v = b.reshape(project("v", 256), {3, 8, 32});
  const Value gate = b.unary(project("gate", 8), Unary::kSigmoid);
  const Value state = b.state("state", {DType::kF32, {2, 8, 32, 32}});
  const Value y =
      b.gated_delta_rule(k, k, v, gate, gate, state, b.input("slots", {DType::kI32, {3, 2}}), 1)[0];
  return must(b.build({b.matmul(b.reshape(y, {3, 256}), b.weight("out", {DType::kF32, {16, 256}}))}));
}

TEST_F(PlannerTest, TheAnswerForAnOpCountsForAllItsResults) {
  const std::array graphs = {recurrent_layer()};
  spies[0].declines = declining(Op::kGatedDeltaRule);
  spies[1].declines = declining(Op::kResult);
  const Plan plan = must(Planner(graphs, devices, 1).plan());
  EXPECT_EQ(homes(plan, "state"), Sizes{1});
  ASSERT_EQ(plan.fallbacks.size(), 1);
  EXPECT_EQ(graphs[0][plan.fallbacks[0].value].op, Op::kGatedDeltaRule);
}

TEST(Sharding, ARankHoldsOnlyItsHeadsOfARecurrentStateAndExchangesOnce) {
  for (const std::size_t rank : {0, 1}) {
    const Shard shard = must(shard_graph(recurrent_layer(), std::array{1.0, 3.0}, rank));
    EXPECT_TRUE(shard.slices.contains(rank == 0 ? "state[:,0:2] of rank 0" : "state[:,2:8] of rank 1"));
    EXPECT_TRUE(shard.slices.contains(rank == 0 ? "k[0:32]" : "k[32:128]"));
    ASSERT_EQ(shard.exchanges.size(), 1);
    EXPECT_EQ(shard.exchanges[0].collective.kind, Collective::Kind::kSum);
  }
}

TEST_F(PlannerTest, WhatOneCapacityDeclinesMovesForAll) {
  spies[0].declines = [](const Graph&, const Node& node) {
    return node.op == Op::kMatMul && node.type.shape[0] == 1;
  };
  const Plan plan = must(plan_for({0}));
  EXPECT_EQ(homes(plan, "w0"), Sizes{1});
  EXPECT_EQ(plan.schedules[0].steps.size(), plan.schedules[1].steps.size());
}

TEST_F(PlannerTest, ARefusedTensorTakesItsOpsAlong) {
  spies[0].declines = [](const Graph&, const Node& node) {
    return is_parameter(node.op) && node.type.bytes() > 4000;
  };
  const Plan plan = must(plan_for({0}));
  EXPECT_EQ(homes(plan, "s0"), Sizes{1});
  EXPECT_EQ(homes(plan, "w0"), Sizes{0});
}

TEST_F(PlannerTest, ADeviceMayDeclineInAPartWhatItTookInTheWhole) {
  spies[0].declines = [](const Graph& graph, const Node& node) {
    return node.op == Op::kMatMul || (node.op == Op::kAdd && graph[node.inputs[0]].op == Op::kInput);
  };
  EXPECT_EQ(homes(must(plan_for({0})), "bias"), Sizes{1});
}

TEST_F(PlannerTest, MemoryForTransfersDoesNotGrowWithTheirNumber) {
  spies[0].declines = test::all_but_matmul;
  const Plan few = must(plan_for(Sizes(2, 0)));
  const Plan many = must(plan_for(Sizes(40, 0)));
  EXPECT_EQ(many.schedules[1].transfers.size(), 79);
  EXPECT_EQ(many.staging_bytes(), few.staging_bytes());
  EXPECT_EQ(many.footprints[0].arena, few.footprints[0].arena);
  EXPECT_LE(many.footprints[1].arena, few.footprints[1].arena + 32 * 16 * 4);
}

TEST_F(PlannerTest, RefusesWhatMakesNoSense) {
  EXPECT_TRUE(fails_with(plan_for({3}), StatusCode::kInvalidArgument, {"not listed"}));
  EXPECT_TRUE(fails_with(Planner({}, devices).plan(), StatusCode::kInvalidArgument));
  const std::array unlike = {chain(1, 1), chain(1, 2)};
  EXPECT_TRUE(fails_with(Planner(unlike, devices).plan(), StatusCode::kInvalidArgument, {"capacities"}));
}

TEST(Shortages, DevicesOfOnePoolShareIt) {
  const std::vector<Room> rooms = {{60, "host", 100}, {100, "host", 100}, {50, "", 50}, {50, "", 50}};
  const auto shortages = [&](std::uint64_t first, std::uint64_t second, std::uint64_t host) {
    return find_shortages(rooms, std::vector<Footprint>{{first}, {0, second}, {50}, {50}}, host);
  };
  EXPECT_TRUE(shortages(60, 30, 10).empty());
  for (const auto& [found, devices, missing] : {std::tuple{shortages(60, 30, 11), Sizes{0, 1}, 1},
                                                {shortages(70, 10, 0), Sizes{0}, 10},
                                                {shortages(70, 90, 0), Sizes{0, 1}, 60},
                                                {shortages(0, 0, 105), Sizes{0}, 5}}) {
    ASSERT_EQ(found.size(), 1);
    EXPECT_EQ(found[0].devices, devices);
    EXPECT_EQ(found[0].missing(), missing);
  }
}

TEST(Splitting, FollowsTheShares) {
  EXPECT_EQ(split_by_shares(8, std::array{3.0F, 1.0F}), (Sizes{0, 0, 0, 0, 0, 0, 1, 1}));
  EXPECT_EQ(split_by_shares(3, std::array{0.0F, 1e-30F, 0.0F}), (Sizes{1, 1, 1}));
  EXPECT_EQ(split_by_shares(4, std::array{3e38F, 0.0F, 3e38F}), (Sizes{0, 0, 2, 2}));
}

TEST(Splitting, FillsEachDeviceInTurnFromTheEnd) {
  for (std::ptrdiff_t first = 0; first <= 12; ++first) {
    const std::array<std::ptrdiff_t, 3> room = {3, 0, first};
    const FitTest fits = [&](std::span<const std::size_t> split, std::span<const std::size_t> settled) {
      return std::all_of(settled.begin(), settled.end(), [&](std::size_t device) {
        return std::count(split.begin(), split.end(), device) <= room[device];
      });
    };
    Sizes expected(11, 1);
    std::fill_n(expected.rbegin(), std::min<std::ptrdiff_t>(first + 3, 11), 0);
    std::fill_n(expected.rbegin(), std::min<std::ptrdiff_t>(first, 11), 2);
    EXPECT_EQ(must(split_by_filling(11, Sizes{2, 0, 1}, fits)), expected) << first;
  }
}

TEST(Splitting, ADeviceThatExpandsWeightsLeavesTheRestRoomInTheirPool) {
  for (const auto& [pool, expanded] : {std::pair{32, 10}, {30, 9}, {22, 5}, {13, 0}, {9, 3}}) {
    const FitTest fits = [&, room = pool](std::span<const std::size_t> split,
                                          std::span<const std::size_t> settled) {
      return 3 * std::ranges::count(split, 0) + (settled.size() > 1 ? std::ranges::count(split, 1) + 2 : 0) <=
             room;
    };
    EXPECT_EQ(std::ranges::count(must(split_by_filling(10, Sizes{0, 1}, fits)), 0), expanded) << pool;
  }
}

TEST(Splitting, NearTiesInSpeedKeepTheirOrder) {
  EXPECT_EQ(fastest_first(std::array{0.0, 10.0, 12.0, 100.0, 0.0}), (Sizes{3, 1, 2, 0, 4}));
}

}  // namespace
}  // namespace keel::plan
