#include "graph/subgraph.h"

#include <map>
#include <set>
#include <string>

#include "base/errors.h"
#include "keel/graph/builder.h"

namespace keel {
namespace {

class Extractor {
 public:
  Extractor(const Graph& whole, std::span<const Value> computations) : whole_(whole) {
    for (const Value value : computations) {
      for (const Value result : whole.results(value)) chosen_.insert(result.id);
    }
    for (const std::int32_t id : chosen_) {
      copies_.try_emplace(id);
      for (const Value input : whole[{id}].inputs) need(input);
    }
  }

  Result<Subgraph> extract(std::span<const Value> outputs) && {
    for (const std::int64_t capacity : whole_.capacities()) builder_.extent(capacity);
    for (auto& [id, copy] : copies_) {
      copy = add({id});
      origins_.push_back({id});
      if (whole_.updates_state({id})) copies_.at(whole_[{id}].layout.root.id) = copy;
    }
    std::vector<Value> results;
    results.reserve(outputs.size());
    for (const Value output : outputs) results.push_back(copies_.at(output.id));
    KEEL_ASSIGN(Graph graph, builder_.build(results));
    return Subgraph{std::move(graph), std::move(origins_)};
  }

  bool computes(Value value) const { return chosen_.contains(value.id); }

 private:
  /// The key in `copies_`. All versions of a state share the state's key, whose entry is the latest version.
  std::int32_t key(Value value) const {
    return whole_.updates_state(value) ? whole_[value].layout.root.id : value.id;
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
    return builder_.replay(node, operands);
  }

  const Graph& whole_;
  std::set<std::int32_t> chosen_;
  std::map<std::int32_t, Value> copies_;  ///< By the ids of the whole graph, and so in its order.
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
