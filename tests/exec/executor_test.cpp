#include "exec/executor.h"

#include <algorithm>

#include "keel/backends/devices.h"
#include "keel/graph/builder.h"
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
  const Value sum =
      b.add(b.gather_rows(totals, index), b.gather_rows(b.weight("table", {DType::kF32, {3, 2}}), index));
  b.scatter_rows(totals, index, sum);
  return must(b.build({sum}));
}

class ExecutorTest : public testing::TestWithParam<const char*> {
 protected:
  Result<std::vector<float>> run(std::size_t graph, const std::vector<std::int32_t>& indices) {
    std::vector<float> sums(2 * indices.size());
    const HostBuffer out = buffer_of(sums);
    KEEL_TRY(executor.run(graph, std::array{std::ssize(indices)}, std::array{buffer_of(indices)},
                          std::array{out}));
    std::copy_n(out.data(), out.size(), reinterpret_cast<std::byte*>(sums.data()));
    return sums;
  }

  Device device = must(open_device(GetParam()));
  std::vector<Graph> graphs = {accumulator(1), accumulator(100)};
  TensorStore weights = must(load_weights(graphs[0], device, [](const Node&) {
    return buffer_of<float>({1, 2, 3, 4, 5, 6});
  }));
  Executor executor =
      must(Executor::create(graphs, device, weights, must(allocate_state(graphs[0], device))));
};

TEST_P(ExecutorTest, CapacitiesShareWeightsAndState) {
  EXPECT_EQ(must(run(1, {2, 0})), (std::vector<float>{5, 6, 1, 2}));
  EXPECT_EQ(must(run(0, {2})), (std::vector<float>{10, 12}));
  EXPECT_EQ(must(run(1, {})), std::vector<float>());
  EXPECT_EQ(must(run(1, {1, 2})), (std::vector<float>{3, 4, 15, 18}));
}

TEST_P(ExecutorTest, UsesWhatThePlanSaid) {
  EXPECT_EQ(must(plan::measure(graphs, device)).total(), device.memory_used());
}

TEST_P(ExecutorTest, WorksAgainAfterEachFailure) {
  EXPECT_TRUE(fails_with(run(0, {3}), StatusCode::kOutOfRange, {GetParam(), "index 3", "3 rows"}));
  EXPECT_TRUE(fails_with(run(0, {0, 1}), StatusCode::kOutOfRange, {"live size 2"}));
  EXPECT_TRUE(fails_with(run(2, {0}), StatusCode::kInvalidArgument));
  EXPECT_TRUE(fails_with(
      executor.run(0, std::array<std::int64_t, 1>{1}, std::array{HostBuffer()}, std::array{HostBuffer()}),
      StatusCode::kInvalidArgument, {"too small"}));
  EXPECT_EQ(must(run(0, {0})), (std::vector<float>{1, 2}));
}

TEST_P(ExecutorTest, NamesAMissingTensor) {
  EXPECT_TRUE(fails_with(Executor::create(graphs, device, weights, {}), StatusCode::kNotFound, {"totals"}));
}

INSTANTIATE_TEST_SUITE_P(Devices, ExecutorTest, testing::Values("reference", "cpu"));

}  // namespace
}  // namespace keel::exec
