#include "plan/shard_needs.h"

#include <algorithm>

#include "graph/op_table.h"

namespace keel::plan {
namespace {

/// The smallest window that holds both. If their axes differ, that is `whole`.
Window hull(Window one, Window other, Window whole) {
  if (one.axis != other.axis) return whole;
  const std::int64_t begin = std::min(one.begin, other.begin);
  return {one.axis, begin, std::max(one.end(), other.end()) - begin};
}

}  // namespace

ShardNeeds::ShardNeeds(const Graph& graph, const ShardRules& rules, std::size_t rank)
    : graph_(graph),
      rules_(rules),
      rank_(rank),
      windows_(graph.nodes().size()),
      uses_result_(graph.nodes().size()) {
  // A state may be read before it is updated, which the walk learns too late. It then starts over.
  do {
    for (Value value{0}; value.id < std::ssize(windows_); ++value.id) {
      if (graph[value].op != Op::kState) windows_[value.id].clear();
      const std::optional<Collective>& collective = rules.collective(value);
      if (!collective || collective->window(rank).size == 0) continue;
      const Window own = collective->window(rank);
      const bool is_summed =
          collective->kind == Collective::Kind::kSum || collective->kind == Collective::Kind::kLookup;
      windows_[value.id].insert(is_summed ? own : rules.cover(value, own));
    }
    state_grew_ = false;
    walk_back();
  } while (state_grew_);
}

void ShardNeeds::walk_back() {
  for (Value value{static_cast<std::int32_t>(windows_.size()) - 1}; value; --value.id) {
    const Node& node = graph_[value];
    if (node.op == Op::kResult) continue;
    if (graph_.updates_state(value) || graph_.results(value).size() > 1) unite_results(value);
    for (const Window window : windows_[value.id]) {
      for (std::size_t operand = 0; operand < node.inputs.size(); ++operand)
        want(node.inputs[operand], operand_window(value, window, operand));
    }
  }
}

/// Such an op runs at most once on a rank. Its window covers what is wanted of each result, and all that the
/// rank holds of a state that it updates.
void ShardNeeds::unite_results(Value op) {
  std::optional<Window> all;
  for (const Value result : graph_.results(op)) {
    for (const Window window : windows_[graph_[result].layout.root.id])
      all = hull(all.value_or(window), window, rules_.whole(op));
  }
  if (!all) return;
  if (op_def(graph_[op].op).sharding == Sharding::kScatter) {
    windows_[op.id] = {*all};
    return;
  }
  for (const Value result : graph_.results(op))
    windows_[result.id] = {rules_.is_split(op) ? rules_.cover(op, *all) : rules_.whole(result)};
}

Window ShardNeeds::operand_window(Value value, Window window, std::size_t operand) const {
  const Node& node = graph_[value];
  const Window whole = rules_.whole(node.inputs[operand]);
  const OpDef& def = op_def(node.op);
  if (def.sharding == Sharding::kScatter)
    return def.operands[operand].kind == OperandDef::Kind::kIndices || window.axis == 0 ? whole : window;
  const std::optional<Collective>& collective = rules_.collective(value);
  if (const std::optional<Collective>& term = rules_.deferred_sum(node.inputs[operand]))
    return term->window(rank_);
  if (rules_.deferred_sum(value) || (collective && collective->kind == Collective::Kind::kSum)) {
    if (operand == 0) return window;
    const bool is_weight = operand == 1 && is_matmul(node.op);
    return is_weight ? Window{graph_[node.inputs[1]].type.shape.rank() - 1, window.begin, window.size}
                     : whole;
  }
  if (collective && collective->kind == Collective::Kind::kLookup) return operand == 0 ? window : whole;
  return rules_.operand_window(value, window, operand);
}

void ShardNeeds::want(Value value, Window window) {
  const Node& node = graph_[value];
  if (rules_.collective(value)) {
    uses_result_[value.id] = true;
  } else if (node.op == Op::kState || graph_.updates_state(value)) {
    widen_state(node.layout.root, window);
  } else if (!rules_.deferred_sum(value)) {
    windows_[value.id].insert(rules_.cover(value, window));
  } else if (window.size > 0) {
    windows_[value.id].insert(window);
  }
}

/// A rank has one window of a state, for all its versions: a run of heads, or all of it.
void ShardNeeds::widen_state(Value state, Window window) {
  std::set<Window>& held = windows_[state.id];
  if (window.axis != kHeadAxis || graph_[state].type.shape.rank() < 3) window = rules_.whole(state);
  if (!held.empty()) {
    const Window old = *held.begin();
    window = hull(old, window, rules_.whole(state));
    if (window == old) return;
  }
  state_grew_ = true;
  held = {window};
}

}  // namespace keel::plan
