#include "graph/subgraph.h"

#include "keel/graph/builder.h"
#include "support/status_checks.h"

namespace keel {
namespace {

using test::fails_with;
using test::must;

class SubgraphTest : public testing::Test {
 protected:
  GraphBuilder b;
  const Extent unused = b.extent(9);
  const Extent rows = b.extent(5);
  const Value x = b.input("x", {DType::kF32, {5, 8}}, rows);
  const Value index = b.input("index", {DType::kI32, {5}}, rows);
  const Value product = b.name(b.matmul(x, b.weight("w", {DType::kF32, {8, 8}})), "index");
  const Value half = b.slice(product, 1, 4, 4);
  const Value state = b.state("state", {DType::kF32, {7, 4}});
  const Value stored = b.scatter_rows(state, index, half);
  const Value fetched = b.gather_rows(stored, index);
  const Value sum = b.add(fetched, half);
  const Graph whole = must(b.build({sum}));
};

TEST_F(SubgraphTest, AllComputationsGiveTheSameGraph) {
  const Subgraph part =
      must(extract_subgraph(whole, std::array{sum, product, stored, fetched}, std::array{sum}));
  EXPECT_EQ(to_string(part.graph), to_string(whole));
}

TEST_F(SubgraphTest, AValueEntersWholeAndItsViewIsMadeAgain) {
  const Subgraph part = must(extract_subgraph(whole, std::array{fetched, sum}, std::array{sum}));
  EXPECT_EQ(part.origins, (std::vector{index, product, half, state, fetched, sum}));
  const Node& entered = part.graph[{1}];
  EXPECT_EQ(entered.op, Op::kInput);
  EXPECT_NE(entered.name, "index");
  EXPECT_EQ(entered.extent, rows);
  EXPECT_EQ(part.graph[{2}].layout.offset, 4);
  EXPECT_EQ(part.graph[{3}].op, Op::kState);
  EXPECT_EQ(part.graph.capacities().size(), 2);
}

TEST_F(SubgraphTest, RefusesWhatIsNoComputationOrCannotLeave) {
  for (const Value value : {x, half, Value(), Value{99}}) {
    EXPECT_TRUE(fails_with(extract_subgraph(whole, {&value, 1}, {}), StatusCode::kInvalidArgument));
  }
  for (const Value value : {stored, sum}) {
    EXPECT_TRUE(fails_with(extract_subgraph(whole, {&stored, 1}, {&value, 1}), StatusCode::kInvalidArgument));
  }
}

}  // namespace
}  // namespace keel
