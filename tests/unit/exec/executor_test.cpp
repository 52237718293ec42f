#include "exec/executor.h"

#include <algorithm>

#include "base/strings.h"
#include "keel/backends/devices.h"
#include "keel/graph/builder.h"
#include "plan/planner.h"
#include "support/status_checks.h"

namespace keel::exec {
namespace {

using test::fails_with;
using test::must;

template <class T>
HostBuffer buffer_of(const std::vector<T>& values) {
  return must(HostBuffer::copy_of(std::as_bytes(std::span(values))));
}

/// Adds rows of a table to those of a state, at the same indices, and returns the sums.
Graph accumulator(std::int64_t capacity) {
  GraphBuilder b;
  const Value index = b.input("index", {DType::kI32, {capacity}}, b.extent(capacity));
  const Value totals = b.state("totals", {DType::kF32, {3, 2}});
  const Value before = b.gather_rows(totals, index);
  const Value sum = b.add(before, b.gather_rows(b.weight("table", {DType::kF32, {3, 2}}), index));
  b.scatter_rows(totals, index, sum);
  return must(b.build({sum}));
}

std::vector<Device> open_devices(std::string_view names) {
  std::vector<Device> devices;
  for (const std::string_view name : split(names, ',')) devices.push_back(must(open_device(name)));
  return devices;
}

std::vector<float> floats_in(const HostBuffer& buffer) {
  const auto* first = reinterpret_cast<const float*>(buffer.data());
  return {first, reinterpret_cast<const float*>(buffer.data() + buffer.size())};
}

/// The state is on the first device, and the table and the sum are on the last.
class ExecutorTest : public testing::TestWithParam<const char*> {
 protected:
  Result<std::vector<float>> run(std::size_t graph, const std::vector<std::int32_t>& indices) {
    const HostBuffer out = buffer_of(std::vector<float>(2 * indices.size()));
    KEEL_TRY(
        executor.run({graph, std::array{std::ssize(indices)}, std::array{buffer_of(indices)}, {&out, 1}}));
    return floats_in(out);
  }

  /// Returns the buffer that the sum will be in.
  HostBuffer start(std::int32_t index) {
    HostBuffer out = buffer_of<float>({0, 0});
    must(executor.start(
        {0, std::array<std::int64_t, 1>{1}, std::array{buffer_of<std::int32_t>({index})}, {&out, 1}}));
    return out;
  }

  std::vector<Device> devices = open_devices(GetParam());
  std::vector<Graph> graphs = {accumulator(1), accumulator(100)};
  plan::Plan plan = must(plan::Planner(graphs, devices)
                             .plan(std::array{plan::Stage{{0}, 0}, plan::Stage{{3}, devices.size() - 1}}));
  TensorStore weights = must(load_weights(plan, devices, [](const Node&) {
    return buffer_of<float>({1, 2, 3, 4, 5, 6});
  }));
  Executor executor = must(Executor::create(plan, devices, weights, must(allocate_state(plan, devices))));
};

TEST_P(ExecutorTest, CapacitiesShareWeightsAndState) {
  EXPECT_EQ(must(run(1, {2, 0})), (std::vector<float>{5, 6, 1, 2}));
  EXPECT_EQ(must(run(0, {2})), (std::vector<float>{10, 12}));
  EXPECT_EQ(must(run(1, {})), std::vector<float>());
  EXPECT_EQ(must(run(1, {1, 2})), (std::vector<float>{3, 4, 15, 18}));
}

TEST_P(ExecutorTest, UsesWhatThePlanSaid) {
  for (std::size_t i = 0; i < devices.size(); ++i)
    EXPECT_EQ(plan.footprints[i].total(), devices[i].memory_used());
  EXPECT_EQ(executor.depth(), devices.size());
}

TEST_P(ExecutorTest, RunsUnderWayUpdateTheStateInOrder) {
  std::vector<HostBuffer> sums;
  for (int turn = 0; turn < 30; ++turn) {
    if (executor.under_way() == executor.depth()) must(executor.finish_oldest());
    sums.push_back(start(1));
  }
  EXPECT_TRUE(fails_with(executor.start({}), StatusCode::kInvalidArgument, {"under way"}));
  EXPECT_TRUE(fails_with(run(0, {0}), StatusCode::kInvalidArgument, {"under way"}));
  while (executor.under_way() > 0) must(executor.finish_oldest());
  EXPECT_TRUE(fails_with(executor.finish_oldest(), StatusCode::kInvalidArgument));
  for (int turn = 1; turn <= 30; ++turn)
    EXPECT_EQ(floats_in(sums[turn - 1]), (std::vector{3.0F * turn, 4.0F * turn}));
}

TEST_P(ExecutorTest, AFailureAbandonsTheRunsBehindIt) {
  for (const bool waits : {true, false}) {
    start(3);
    while (executor.under_way() < executor.depth()) start(0);
    if (waits) {
      EXPECT_TRUE(fails_with(executor.finish_oldest(), StatusCode::kOutOfRange, {"index 3"}));
    } else {
      executor.abandon();
    }
    EXPECT_EQ(executor.under_way(), 0);
  }
  EXPECT_EQ(must(run(0, {0})), (std::vector<float>{1, 2}));
}

TEST_P(ExecutorTest, WorksAgainAfterEachFailure) {
  EXPECT_TRUE(
      fails_with(run(0, {3}), StatusCode::kOutOfRange, {devices[0].info().name, "index 3", "3 rows"}));
  EXPECT_TRUE(fails_with(run(0, {0, 1}), StatusCode::kOutOfRange, {"live size 2"}));
  EXPECT_TRUE(fails_with(run(2, {0}), StatusCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(
      executor.run({0, std::array<std::int64_t, 1>{1}, std::array{HostBuffer()}, std::array{HostBuffer()}}),
      StatusCode::kInvalidArgument, {"too small"}));
  EXPECT_EQ(must(run(0, {0})), (std::vector<float>{1, 2}));
}

TEST_P(ExecutorTest, NamesAMissingTensor) {
  EXPECT_TRUE(fails_with(Executor::create(plan, devices, weights, {}), StatusCode::kNotFound, {"totals"}));
}

INSTANTIATE_TEST_SUITE_P(Devices, ExecutorTest,
                         testing::Values("reference", "cpu", "cpu,reference",
                                         "hostile:decline=0,hostile:seed=2:decline=0"));

}  // namespace
}  // namespace keel::exec
