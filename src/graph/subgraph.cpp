#include "graph/subgraph.h"

#include <map>
#include <set>
#include <string>

#include "base/errors.h"
#include "graph/replay.h"

namespace keel {
namespace {

class Extractor {
 public:
  Extractor(const Graph& whole, std::span<const Value> computations) : whole_(whole) {
    for (const Value value : computations) chosen_.insert(value.id);
    for (const Value value : computations) {
      copies_.try_emplace(value.id);
      for (const Value input : whole[value].inputs) need(input);
    }
  }

  Result<Subgraph> extract(std::span<const Value> outputs) && {
    for (const std::int64_t capacity : whole_.capacities()) builder_.extent(capacity);
    for (auto& [id, copy] : copies_) {
      copy = add({id});
      origins_.push_back({id});
      if (whole_[{id}].op == Op::kScatterRows) copies_.at(whole_[{id}].layout.root.id) = copy;
    }
    std::vector<Value> results;
    results.reserve(outputs.size());
    for (const Value output : outputs) results.push_back(copies_.at(output.id));
    KEEL_ASSIGN(Graph graph, builder_.build(results));
    return Subgraph{std::move(graph), std::move(origins_)};
  }

  bool computes(Value value) const { return chosen_.contains(value.id); }

 private:
  /// Every version of a state goes by the state's own id, whose copy is always the latest.
  std::int32_t key(Value value) const {
    return whole_[value].op == Op::kScatterRows ? whole_[value].layout.root.id : value.id;
  }

  void need(Value value) {
    for (; copies_.try_emplace(key(value)).second; value = whole_[value].inputs[0]) {
      const Node& node = whole_[{key(value)}];
      if (is_parameter(node.op)) names_.insert(node.name);
      if (!is_view(node.op)) return;
    }
  }

  Value add(Value value) {
    const Node& node = whole_[value];
    if (is_computation(node.op) && !computes(value)) {
      std::string name = node.name.empty() ? fmt::format("%{}", value.id) : node.name;
      while (!names_.insert(name).second) name += fmt::format("%{}", value.id);
      return builder_.input(name, node.type, node.extent);
    }
    std::vector<Value> operands;
    operands.reserve(node.inputs.size());
    for (const Value input : node.inputs) operands.push_back(copies_.at(key(input)));
    return replay(builder_, node, operands);
  }

  const Graph& whole_;
  std::set<std::int32_t> chosen_;
  std::map<std::int32_t, Value> copies_;  ///< By the whole's ids, and so in its order.
  std::set<std::string> names_;
  GraphBuilder builder_;
  std::vector<Value> origins_;
};

}  // namespace

Result<Subgraph> extract_subgraph(const Graph& whole, std::span<const Value> computations,
                                  std::span<const Value> outputs) {
  for (const Value value : computations) {
    if (value && value.id < std::ssize(whole.nodes()) && is_computation(whole[value].op)) continue;
    return error(StatusCode::kInvalidArgument, "%{} is not a computation of the graph", value.id);
  }
  Extractor extractor(whole, computations);
  std::set<std::int32_t> seen;
  for (const Value value : outputs) {
    if (extractor.computes(value) && whole[value].layout.root == value && seen.insert(value.id).second)
      continue;
    return error(StatusCode::kInvalidArgument, "%{} cannot be an output of this part of the graph", value.id);
  }
  return std::move(extractor).extract(outputs);
}

}  // namespace keel
