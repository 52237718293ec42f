#include "backends/cpu/lowering.h"

#include "graph/op_table.h"

namespace keel::cpu {
namespace {

bool can_share_activations(const Graph& graph, const Node& a, const Node& b) {
  if (a.op != b.op || a.inputs[0] != b.inputs[0]) return false;
  return a.op == Op::kMatMul ||
         (a.inputs[2] == b.inputs[2] && graph[a.inputs[1]].type.shape[0] == graph[b.inputs[1]].type.shape[0]);
}

/// For each node, the nodes that have it as an operand. An output has a user that is no node.
using Users = std::vector<std::vector<Value>>;

Users find_users(const Graph& graph) {
  Users users(graph.nodes().size());
  for (Value value{0}; value.id < std::ssize(users); ++value.id) {
    for (const Value input : graph[value].inputs) users[input.id].push_back(value);
  }
  for (const Value output : graph.outputs()) users[output.id].emplace_back();
  return users;
}

/// The matmul `first`, and the later ones of its kind and its x that can run with it. Other ops may stand
/// between them, such as a matrix's scale or an adapter.
std::vector<Value> matmuls_from(const Graph& graph, const Users& users, Value first) {
  const auto is_ready = [&](Value operand) {
    const Value root = graph[operand].layout.root;
    return graph[root].op != Op::kState && (root.id < first.id || is_parameter(graph[root].op));
  };
  std::vector<Value> values = {first};
  const Value x = graph[first].inputs[0];
  for (const Value next : users[x.id]) {
    if (next.id > values.back().id && can_share_activations(graph, graph[first], graph[next]) &&
        is_ready(x) && is_ready(graph[next].inputs[1]))
      values.push_back(next);
  }
  return values;
}

/// The matmuls that come straight after x, if their activations are all its uses.
std::vector<Value> sole_consumers(const Graph& graph, const Users& users, Value x) {
  for (Value next{x.id + 1}; static_cast<std::size_t>(next.id) < graph.nodes().size(); ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (node.op != Op::kMatMul || node.inputs[0] != x) break;
    if (std::vector<Value> values = matmuls_from(graph, users, next); values.size() == users[x.id].size())
      return values;
    break;
  }
  return {};
}

bool goes_by_rows(Op op) {
  const Sharding kind = op_def(op).sharding;
  return op != Op::kCast && (kind == Sharding::kElementwise || kind == Sharding::kRows);
}

/// The longest RowChain that starts at `first`, with only parameters and views between its ops.
std::vector<Value> chain_from(const Graph& graph, const Users& users, Value first) {
  std::vector<Value> chain = {first};
  for (Value next{first.id + 1}; next.id < std::ssize(graph.nodes()) && users[chain.back().id].size() == 1;
       ++next.id) {
    const Node& node = graph[next];
    if (!is_computation(node.op)) continue;
    if (!goes_by_rows(node.op) || node.inputs[0] != chain.back()) break;
    chain.push_back(next);
  }
  return chain;
}

/// Lowers the chain, and any matmuls that are all the uses of its result. Returns those.
std::vector<Value> lower_chain(Compiler& compiler, const Users& users, RowChain chain) {
  compiler.begin(chain.back());
  std::vector<Value> matmuls = sole_consumers(compiler.graph(), users, chain.back());
  matmuls.empty() ? lower_rowwise(compiler, chain) : lower_matmuls(compiler, matmuls, chain);
  return matmuls;
}

}  // namespace

void lower_graph(Compiler& compiler) {
  const Graph& graph = compiler.graph();
  const Users users = find_users(graph);
  std::vector<bool> is_lowered(graph.nodes().size());
  const auto mark = [&](std::span<const Value> values) {
    for (const Value each : values) is_lowered[each.id] = true;
  };
  RopeTables rope_tables;
  for (Value value{0}; static_cast<std::size_t>(value.id) < graph.nodes().size(); ++value.id) {
    if (is_lowered[value.id]) continue;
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
      case Op::kHadamard:
      case Op::kRmsNorm:
      case Op::kLayerNorm: {
        const std::vector<Value> chain = chain_from(graph, users, value);
        mark(chain);
        mark(lower_chain(compiler, users, chain));
        break;
      }
      case Op::kGatherRows: lower_gather(compiler, value); break;
      case Op::kScatterRows: lower_scatter(compiler, value); break;
      case Op::kRope: lower_rope(compiler, value, rope_tables); break;
      case Op::kAttention:
      case Op::kMaskedAttention:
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
        const std::vector<Value> values = matmuls_from(graph, users, value);
        graph[value].op == Op::kMatMul ? lower_matmuls(compiler, values, {})
                                       : lower_expert_matmuls(compiler, values);
        mark(values);
        break;
      }
    }
  }
}

}  // namespace keel::cpu
