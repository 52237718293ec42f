#include "backends/cpu/lowering.h"

namespace keel::cpu {
namespace {

bool can_share_activations(const Graph& graph, const Node& a, const Node& b) {
  if (a.op != b.op || a.inputs[0] != b.inputs[0]) return false;
  return a.op == Op::kMatMul ||
         (a.inputs[2] == b.inputs[2] && graph[a.inputs[1]].type.shape[0] == graph[b.inputs[1]].type.shape[0]);
}

/// The matmul `first`, and those of its kind and its x that follow it with only parameters and views between.
std::vector<Value> matmuls_from(const Graph& graph, Value first) {
  std::vector<Value> values;
  for (Value next = first; static_cast<std::size_t>(next.id) < graph.nodes().size(); ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (!can_share_activations(graph, graph[first], node)) break;
    const Value weight = graph[node.inputs[1]].layout.root;
    if (weight.id >= first.id && !is_parameter(graph[weight].op)) break;
    values.push_back(next);
  }
  return values;
}

/// How often each node is an operand or an output.
std::vector<std::size_t> count_uses(const Graph& graph) {
  std::vector<std::size_t> uses(graph.nodes().size());
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++uses[static_cast<std::size_t>(input.id)];
  }
  for (const Value output : graph.outputs()) ++uses[static_cast<std::size_t>(output.id)];
  return uses;
}

/// The matmuls that come straight after x, if their activations are all its uses.
std::vector<Value> sole_consumers(const Graph& graph, Value x, std::size_t uses) {
  for (Value next{x.id + 1}; static_cast<std::size_t>(next.id) < graph.nodes().size(); ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (node.op != Op::kMatMul || node.inputs[0] != x) break;
    if (std::vector<Value> values = matmuls_from(graph, next); values.size() == uses) return values;
    break;
  }
  return {};
}

}  // namespace

void lower_graph(Compiler& compiler) {
  const Graph& graph = compiler.graph();
  const std::vector<std::size_t> uses = count_uses(graph);
  RopeTables rope_tables;
  for (Value value{0}; static_cast<std::size_t>(value.id) < graph.nodes().size(); ++value.id) {
    compiler.begin(value);
    switch (graph[value].op) {
      case Op::kInput:
      case Op::kWeight:
      case Op::kState:
      case Op::kReshape:
      case Op::kSlice:
      case Op::kPermute:
      case Op::kResult: break;
      case Op::kCast: lower_cast(compiler, value); break;
      case Op::kAdd:
      case Op::kMul:
      case Op::kDiv:
      case Op::kMaximum:
      case Op::kScale:
      case Op::kUnary:
      case Op::kActivate:
      case Op::kGated:
      case Op::kClampedGated:
      case Op::kSoftCap:
      case Op::kRmsNorm:
      case Op::kLayerNorm:
        if (const auto fused = sole_consumers(graph, value, uses[static_cast<std::size_t>(value.id)]);
            !fused.empty()) {
          lower_matmuls(compiler, fused, true);
          value = fused.back();
        } else {
          lower_rowwise(compiler, value);
        }
        break;
      case Op::kGatherRows: lower_gather(compiler, value); break;
      case Op::kScatterRows: lower_scatter(compiler, value); break;
      case Op::kRope: lower_rope(compiler, value, rope_tables); break;
      case Op::kAttention:
      case Op::kPagedAttention: lower_attention(compiler, value); break;
      case Op::kSoftmax: lower_softmax(compiler, value); break;
      case Op::kTopK: lower_top_k(compiler, value); break;
      case Op::kGatherWithin: lower_gather_within(compiler, value); break;
      case Op::kWeightedSum: lower_weighted_sum(compiler, value); break;
      case Op::kCausalConv: lower_causal_conv(compiler, value); break;
      case Op::kGatedDeltaRule: lower_gated_delta_rule(compiler, value); break;
      case Op::kExpertMatMul:
      case Op::kMatMul: {
        const std::vector<Value> values = matmuls_from(graph, value);
        graph[value].op == Op::kMatMul ? lower_matmuls(compiler, values, false)
                                       : lower_expert_matmuls(compiler, values);
        value = values.back();
        break;
      }
    }
  }
}

}  // namespace keel::cpu
