#include "plan/assign.h"

#include <algorithm>
#include <numeric>

namespace keel::plan {

std::vector<bool> usable_nodes(const Graph& graph, const Support& support) {
  std::vector<bool> usable = support.runs;
  for (std::size_t id = 0; id < usable.size(); ++id) {
    for (const Value input : graph.nodes()[id].inputs) {
      if (!is_computation(graph[input].op) && !usable[input.id]) usable[id] = false;
    }
  }
  return usable;
}

std::vector<std::vector<Value>> inseparable_groups(const Graph& graph) {
  const std::span<const Node> nodes = graph.nodes();
  std::vector<std::size_t> leaders(nodes.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leader = [&](std::size_t id) {
    while (leaders[id] != id) id = leaders[id] = leaders[leaders[id]];
    return id;
  };
  for (std::size_t id = 0; id < nodes.size(); ++id) {
    if (!is_computation(nodes[id].op)) continue;
    if (nodes[id].op == Op::kResult) leaders[id] = leader(nodes[id].inputs[0].id);
    for (const Value input : nodes[id].inputs) {
      const Value root = graph[input].layout.root;
      if (graph[root].op != Op::kState) continue;
      const std::size_t own = leader(id);
      leaders[own] = leader(root.id);
    }
  }
  std::vector<std::vector<Value>> groups(nodes.size());
  for (Value value{0}; value.id < std::ssize(nodes); ++value.id) {
    if (is_computation(graph[value].op)) groups[leader(value.id)].push_back(value);
  }
  std::erase_if(groups, [](const std::vector<Value>& group) { return group.empty(); });
  return groups;
}

std::vector<std::size_t> fallback_order(std::size_t preferred, std::size_t listed, std::size_t count) {
  std::vector<std::size_t> order(count);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + preferred, order.begin() + listed);
  return order;
}

std::size_t preferred_device(std::span<const Stage> stages, Value value) {
  if (stages.empty()) return 0;
  const auto next = std::upper_bound(stages.begin() + 1, stages.end(), value.id,
                                     [](std::int32_t id, const Stage& stage) { return id < stage.first.id; });
  return std::prev(next)->device;
}

}  // namespace keel::plan
