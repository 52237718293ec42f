// What follows from the table of ops: printing, replay, and ops with several results.

#include "graph/op_table.h"

#include <set>

#include "graph/subgraph.h"
#include "keel/graph/builder.h"
#include "support/status_checks.h"

namespace keel {
namespace {

using test::fails_with;
using test::must;

TEST(OpTable, NamesAreDistinct) {
  std::set<std::string_view> names = {to_string(static_cast<Op>(all_ops().size()))};
  EXPECT_TRUE(names.contains("unknown"));
  for (const OpDef& def : all_ops()) EXPECT_TRUE(names.insert(to_string(def.op)).second) << def.name;
}

TEST(OpTable, PrintsEachKindOfAttribute) {
  GraphBuilder b;
  const Value x = b.permute(b.input("x", {DType::kF32, {1, 2, 4}}), {0, 2, 1});
  const Value positions = b.input("positions", {DType::kI32, {1}});
  const Value rotated = b.rope(x, positions, b.weight("w", {DType::kF32, {1}}), RopePairing::kHalves, 0.1F);
  EXPECT_EQ(to_string(must(b.build({b.unary(rotated, Unary::kSoftplus)}))),
            "%0 = input() : F32[1, 2, 4] x\n"
            "%1 = permute(%0, order=021) : F32[1, 4, 2]\n"
            "%2 = input() : I32[1] positions\n"
            "%3 = weight() : F32[1] w\n"
            "%4 = rope(%1, %2, %3, halves, scale=0.1) : F32[1, 4, 2]\n"
            "%5 = unary(%4, softplus) : F32[1, 4, 2]\n"
            "return %5\n");
}

struct DeltaNet {
  GraphBuilder b;
  Extent tokens = b.extent(3);
  Value q = b.input("q", {DType::kF32, {3, 2, 4}}, tokens);
  Value v = b.input("v", {DType::kF32, {3, 6, 5}}, tokens);
  Value gate = b.input("gate", {DType::kF32, {3, 6}}, tokens);
  Value state = b.state("state", {DType::kF32, {7, 6, 4, 5}});
  Value slots = b.input("slots", {DType::kI32, {3, 2}}, tokens);

  std::array<Value, 2> step() { return b.gated_delta_rule(q, q, v, gate, gate, state, slots, 0.5F); }
};

TEST(SeveralResults, FollowTheirOp) {
  DeltaNet net;
  const auto [y, updated] = net.step();
  const Graph graph = must(net.b.build({y, updated}));
  EXPECT_EQ(to_string(graph, y),
            "%5 = gated_delta_rule(%0, %0, %1, %2, %2, %3, %4, scale=0.5, grouped) : F32[e0<=3, 6, 5]");
  EXPECT_EQ(to_string(graph, updated), "%6 = result(%5, index=1) : F32[7, 6, 4, 5]");
  for (const Value result : {y, updated})
    EXPECT_TRUE(std::ranges::equal(graph.results(result), std::array{y, updated}));
  EXPECT_EQ(graph.results(net.slots).size(), 1);
  EXPECT_FALSE(graph.updates_state(y));
  EXPECT_TRUE(graph.updates_state(updated));
  EXPECT_EQ(graph[updated].layout.root, net.state);
  EXPECT_TRUE(
      std::ranges::equal(graph.uses(net.state), std::array{Use{Op::kGatedDeltaRule, 5}, Use{Op::kCast, 0}}));
}

TEST(SeveralResults, AreAllAbsentAfterAMistake) {
  const std::pair<std::string_view, void (*)(DeltaNet&)> mistakes[] = {
      {"has been updated", [](DeltaNet& net) { net.step(); }},
      {"whole state", [](DeltaNet& net) { net.state = net.b.slice(net.state, 0, 0, 2); }},
      {"the q must not be a view of the state",
       [](DeltaNet& net) {
         net.q = net.b.reshape(net.state, {7, 6, 20});
       }},
      {"q and k", [](DeltaNet& net) { net.q = net.gate; }},
      {"multiple of the key heads", [](DeltaNet& net) { net.v = net.b.slice(net.v, 1, 0, 5); }},
      {"each token and head", [](DeltaNet& net) { net.gate = net.b.slice(net.gate, 1, 0, 2); }},
      {"value size]", [](DeltaNet& net) { net.v = net.b.slice(net.v, 2, 0, 4); }},
      {"two I32 slots", [](DeltaNet& net) { net.slots = net.b.slice(net.slots, 1, 0, 1); }},
  };
  for (const auto& [words, mistake] : mistakes) {
    DeltaNet net;
    mistake(net);
    EXPECT_EQ(net.step(), (std::array<Value, 2>{})) << words;
    EXPECT_TRUE(fails_with(net.b.build({}), StatusCode::kInvalidArgument, {words}));
  }
}

TEST(SeveralResults, EnterASubgraphTogether) {
  DeltaNet net;
  const auto [first, once] = net.step();
  net.state = once;
  net.v = first;
  const auto [second, twice] = net.step();
  const Value copy = net.b.cast(twice, DType::kF32);
  const Graph whole = must(net.b.build({second, copy}));

  const Subgraph all =
      must(extract_subgraph(whole, std::array{first, twice, copy}, std::array{second, copy}));
  EXPECT_EQ(to_string(all.graph), to_string(whole));

  const Subgraph last = must(extract_subgraph(whole, {&second, 1}, {&second, 1}));
  EXPECT_EQ(last.origins,
            (std::vector{net.q, net.gate, whole[once].layout.root, net.slots, first, second, twice}));
  EXPECT_EQ(last.graph[{4}].op, Op::kInput);
  EXPECT_EQ(last.graph[{6}].layout.root, Value{2});
  EXPECT_TRUE(fails_with(extract_subgraph(whole, {&second, 1}, {&twice, 1}), StatusCode::kInvalidArgument));
}

TEST(Replay, RefusesANodeThatTheTableDoesNotAllow) {
  const std::pair<std::string_view, Node> nodes[] = {
      {"unknown op 999", {.op = Op{999}}},
      {"input takes 0 operands, not 1", {.op = Op::kInput, .inputs = {{0}}}},
      {"attention takes 4 operands, not 6", {.op = Op::kAttention, .inputs = std::vector(6, Value{0})}},
      {"'function' has an unknown value",
       {.op = Op::kUnary, .inputs = {{0}}, .attributes = {.function = Unary{200}}}},
      {"no result with the index 0", {.op = Op::kResult, .inputs = {{5}}}},
      {"no result with the index 2", {.op = Op::kResult, .inputs = {{5}}, .attributes = {.index = 2}}},
      {"%4 has no result", {.op = Op::kResult, .inputs = {{4}}, .attributes = {.index = 2}}},
      {"%-1 has no result", {.op = Op::kResult, .inputs = {{}}, .attributes = {.index = 7}}},
  };
  for (const auto& [words, node] : nodes) {
    DeltaNet net;
    net.step();
    EXPECT_FALSE(net.b.replay(node, node.inputs)) << words;
    const Status status = net.b.build({}).status();
    EXPECT_NE(status.message().find(words), std::string::npos) << status.message();
  }
}

TEST(Replay, KeepsOnlyTheAttributesThatTheOpReads) {
  DeltaNet net;
  const Value scaled = net.b.replay({.op = Op::kScale, .attributes = {.scale = 2, .index = 3}}, {&net.q, 1});
  EXPECT_EQ(must(net.b.build({scaled}))[scaled].attributes, Attributes{.scale = 2});
}

}  // namespace
}  // namespace keel
