#include "backends/cpu/lowering.h"

#include "graph/op_table.h"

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

bool goes_by_rows(Op op) {
  const Sharding kind = op_def(op).sharding;
  return op != Op::kCast && (kind == Sharding::kElementwise || kind == Sharding::kRows);
}

/// The longest RowChain that starts at `first`, with only parameters and views between its ops.
std::vector<Value> chain_from(const Graph& graph, Value first, std::span<const std::size_t> uses) {
  std::vector<Value> chain = {first};
  for (Value next{first.id + 1}; next.id < std::ssize(graph.nodes()) && uses[chain.back().id] == 1;
       ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (!goes_by_rows(node.op) || node.inputs[0] != chain.back()) break;
    chain.push_back(next);
  }
  return chain;
}

/// Lowers the chain, and any matmuls that are all the uses of its result. Returns the last value that it
/// took.
Value lower_chain(Compiler& compiler, RowChain chain, std::span<const std::size_t> uses) {
  compiler.begin(chain.back());
  const std::vector<Value> matmuls = sole_consumers(compiler.graph(), chain.back(), uses[chain.back().id]);
  matmuls.empty() ? lower_rowwise(compiler, chain) : lower_matmuls(compiler, matmuls, chain);
  return matmuls.empty() ? chain.back() : matmuls.back();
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
      case Op::kLayerNorm: value = lower_chain(compiler, chain_from(graph, value, uses), uses); break;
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
      case Op::kGatedDeltaRule:
      case Op::kSelectiveScan: lower_recurrence(compiler, value); break;
      case Op::kConcat: lower_concat(compiler, value); break;
      case Op::kKeepTopGroups: lower_keep_top_groups(compiler, value); break;
      case Op::kSelectSlots: lower_select_slots(compiler, value); break;
      case Op::kSparseAttention: lower_sparse_attention(compiler, value); break;
      case Op::kHeadMatMul: lower_expert_matmuls(compiler, {&value, 1}); break;
      case Op::kExpertMatMul:
      case Op::kMatMul: {
        const std::vector<Value> values = matmuls_from(graph, value);
        graph[value].op == Op::kMatMul ? lower_matmuls(compiler, values, {})
                                       : lower_expert_matmuls(compiler, values);
        value = values.back();
        break;
      }
    }
  }
}

}  // namespace keel::cpu
