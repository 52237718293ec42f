// Graphs on the wire.

#include "rpc/wire/codec.h"

#include <google/protobuf/text_format.h>

#include <set>

#include "conformance/op_cases.h"
#include "conformance/random_graph.h"
#include "graph/op_table.h"
#include "support/status_checks.h"

namespace keel::test {
namespace {

rpc::Graph packed(const Graph& graph) {
  rpc::Graph message;
  wire::pack(graph, message);
  return message;
}

rpc::Graph graph_message(const std::string& text) {
  rpc::Graph message;
  EXPECT_TRUE(google::protobuf::TextFormat::ParseFromString(text, &message)) << text;
  return message;
}

TEST(GraphCodec, CarriesEveryOp) {
  std::set<std::string> kinds;
  std::set<Op> ops;
  for (const conformance::GraphCase& each : conformance::graph_cases()) {
    // One case for each op and for each of its variants is enough.
    const std::string op = each.name.substr(0, each.name.find('/'));
    const bool is_new = kinds.insert(op == "unary" ? each.name.substr(0, each.name.find('-')) : op).second;
    if (!is_new && op != "random") continue;
    const Graph graph = must(each.scenario()).graph;
    EXPECT_EQ(to_string(must(wire::unpack(packed(graph)))), to_string(graph));
    for (const Node& node : graph.nodes()) ops.insert(node.op);
  }
  for (const OpDef& def : all_ops()) EXPECT_TRUE(ops.contains(def.op)) << def.name;
}

/// Peers of protocol version 1 look for these attributes only in their own fields.
TEST(GraphCodec, PutsAnAttributeInItsOwnFieldIfThereIsOne) {
  GraphBuilder b;
  Value x = b.slice(b.permute(b.input("x", {DType::kF32, {1, 2, 4}}), {0, 2, 1}), 1, 3, 1);
  const Value positions = b.input("p", {DType::kI32, {1}});
  x = b.rope(x, positions, b.weight("f", {DType::kF32, {1}}), RopePairing::kHalves, 0);
  x = b.rms_norm(x, b.weight("w", {DType::kF32, {2}}), 0.25F);
  x = b.unary(b.soft_cap(b.activate(x, Activation::kGelu), 30), Unary::kSigmoid);
  const rpc::Graph expected = graph_message(R"(
      nodes { name: 'x' type { shape: [1, 2, 4] } }
      nodes { op: 5 inputs: 0 order: [0, 2, 1] type { shape: [1, 4, 2] } }
      nodes { op: 4 inputs: 1 axis: 1 begin: 3 type { shape: [1, 1, 2] } }
      nodes { name: 'p' type { dtype: 26 shape: 1 } }
      nodes { op: 1 name: 'f' type { shape: 1 } }
      nodes { op: 17 inputs: [2, 3, 4] pairing: 1 scale: 0 type { shape: [1, 1, 2] } }
      nodes { op: 1 name: 'w' type { shape: 2 } }
      nodes { op: 12 inputs: [5, 6] epsilon: 0.25 type { shape: [1, 1, 2] } }
      nodes { op: 10 inputs: 7 activation: 1 type { shape: [1, 1, 2] } }
      nodes { op: 26 inputs: 8 limit: 30 type { shape: [1, 1, 2] } }
      nodes { op: 29 inputs: 9 attributes { name: 'function' integer: 1 } type { shape: [1, 1, 2] } }
      outputs: 10)");
  const Graph graph = must(b.build({x}));
  EXPECT_EQ(packed(graph).DebugString(), expected.DebugString());
  EXPECT_EQ(to_string(must(wire::unpack(expected))), to_string(graph));
}

TEST(GraphCodec, RefusesABadAttribute) {
  const std::pair<std::string, std::string_view> cases[] = {
      {"op: 29 attributes { name: 'gain' number: 1 }", "unknown attribute 'gain' of unary"},
      {"op: 29 attributes { name: 'function' integer: 200 }", "unknown value"},
      {"op: 29 attributes { name: 'function' integer: 256 }", "out of range"},
      {"op: 29 attributes { name: 'function' integer: -1 }", "out of range"},
      {"op: 29 attributes { name: 'function' number: 1 }", "out of range"},
      {"op: 10 activation: 256", "out of range"},
      {"op: 9 scale: inf", "not finite"},
      {"op: 4 axis: 4", "no axis 4"},
      {"op: 4 axis: -1", "no axis -1"},
      {"op: 5 order: [0, 1, 2, 3, 4]", "out of range"},
  };
  for (const auto& [node, words] : cases) {
    const std::string text =
        "nodes { name: 'x' type { shape: 4 } } nodes { inputs: 0 type { shape: 4 } " + node + " }";
    const Status status = wire::unpack(graph_message(text)).status();
    EXPECT_NE(status.message().find(words), std::string::npos) << node << ": " << status.message();
  }
}

TEST(GraphCodec, RefusesAResultThatIsMissingOrRepeated) {
  const Graph graph = must(conformance::random_recurrent_graph(1).scenario()).graph;
  const auto result =
      static_cast<int>(std::ranges::find(graph.nodes(), Op::kResult, &Node::op) - graph.nodes().begin());
  const auto refused = [](const rpc::Graph& message, std::string_view words) {
    return fails_with(wire::unpack(message), StatusCode::kInvalidArgument, {words});
  };
  rpc::Graph message = packed(graph);
  message.clear_outputs();
  message.mutable_nodes()->DeleteSubrange(result + 1, message.nodes_size() - result - 1);
  EXPECT_TRUE(is_ok(wire::unpack(message).status()));
  *message.add_nodes() = rpc::Node(message.nodes(result));
  EXPECT_TRUE(refused(message, "must follow it directly"));
  message.mutable_nodes()->DeleteSubrange(result, 2);
  EXPECT_TRUE(refused(message, "all results of each op"));
  *message.add_nodes() = graph_message("nodes { name: 'late' type { shape: 1 } }").nodes(0);
  EXPECT_TRUE(refused(message, "must follow it directly"));
}

}  // namespace
}  // namespace keel::test
