#include "backends/cpu/lowering.h"

namespace keel::cpu {
namespace {

/// The matmul `first`, and those of the same x that follow it with only parameters and views between.
std::vector<Value> matmuls_from(const Graph& graph, Value first) {
  std::vector<Value> values;
  for (Value next = first; static_cast<std::size_t>(next.id) < graph.nodes().size(); ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (node.op != Op::kMatMul || node.inputs[0] != graph[first].inputs[0]) break;
    const Value weight = graph[node.inputs[1]].layout.root;
    if (weight.id >= first.id && !is_parameter(graph[weight].op)) break;
    values.push_back(next);
  }
  return values;
}

}  // namespace

void lower_graph(Compiler& compiler) {
  const Graph& graph = compiler.graph();
  RopeTables rope_tables;
  for (Value value{0}; static_cast<std::size_t>(value.id) < graph.nodes().size(); ++value.id) {
    switch (graph[value].op) {
      case Op::kInput:
      case Op::kWeight:
      case Op::kState:
      case Op::kReshape:
      case Op::kSlice:
      case Op::kPermute: break;
      case Op::kCast:
      case Op::kAdd:
      case Op::kMul:
      case Op::kScale:
      case Op::kActivate:
      case Op::kGated: lower_elementwise(compiler, value); break;
      case Op::kRmsNorm:
      case Op::kLayerNorm: lower_norm(compiler, value); break;
      case Op::kGatherRows: lower_gather(compiler, value); break;
      case Op::kScatterRows: lower_scatter(compiler, value); break;
      case Op::kRope: lower_rope(compiler, value, rope_tables); break;
      case Op::kAttention: lower_attention(compiler, value); break;
      case Op::kMatMul: {
        const std::vector<Value> values = matmuls_from(graph, value);
        lower_matmuls(compiler, values);
        value = values.back();
        break;
      }
    }
  }
}

}  // namespace keel::cpu
