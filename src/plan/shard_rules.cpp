#include "plan/shard_rules.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "graph/op_table.h"

namespace keel::plan {
namespace {

/// Devices work on runs of this many values, also of a float type.
constexpr std::int64_t kRun = 32;

int last_axis(const Node& node) { return node.type.shape.rank() - 1; }

Grain on_multiples_of(Grain grain, std::int64_t unit) {
  return {std::lcm(grain.fine, unit), std::lcm(grain.coarse, unit)};
}

/// Whether a matmul's result is less than half as wide as its operand.
bool is_narrow(const Graph& graph, const Node& matmul) {
  return matmul.op == Op::kMatMul &&
         2 * matmul.type.shape.row_size() < graph[matmul.inputs[0]].type.shape.row_size();
}

bool has_heads(const Node& node, std::size_t operand) {
  return op_def(node.op).operands[operand].head_axis != OperandDef::kNoHeads;
}

/// How many heads of the result share one position on the operand's head axis.
std::int64_t heads_sharing(const Graph& graph, const Node& node, std::size_t operand) {
  const int axis = op_def(node.op).operands[operand].head_axis;
  return node.type.shape[kHeadAxis] / graph[node.inputs[operand]].type.shape[axis];
}

std::int64_t heads_per_group(const Graph& graph, const Node& node) {
  std::int64_t most = 1;
  for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
    if (has_heads(node, operand)) most = std::max(most, heads_sharing(graph, node, operand));
  }
  return most;
}

/// With tiled heads, each run of this many heads uses every key head once. It is 0 if that does not matter.
std::int64_t heads_per_tile(const Graph& graph, const Node& node) {
  if (node.attributes.head_order != HeadOrder::kTiled || heads_per_group(graph, node) == 1) return 0;
  return node.type.shape[kHeadAxis] / heads_per_group(graph, node);
}

/// The positions of another axis, of `unit` values each, that hold values [begin, end).
Window enclosing(int axis, std::int64_t begin, std::int64_t end, std::int64_t unit) {
  return {axis, begin / unit, ceil_div(end, unit) - begin / unit};
}

}  // namespace

std::int64_t values_after(const Shape& shape, int axis) {
  return std::accumulate(shape.begin() + axis + 1, shape.end(), std::int64_t{1}, std::multiplies<>());
}

ShardRules::ShardRules(const Graph& graph, std::span<const double> shares)
    : graph_(graph), apportioner_(shares), uses_(graph.nodes().size()), is_replicated_(graph.nodes().size()) {
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++uses_[input.id];
  }
  for (const Value output : graph.outputs()) ++uses_[output.id];
  apply_all();
  for (std::size_t id = 0; id < splits_.size(); ++id) {
    const std::optional<Split>& split = splits_[id];
    if (split && collectives_[id] && is_narrow(graph, graph[split->matmul]))
      is_replicated_[split->matmul.id] = true;
  }
  apply_all();
  std::vector<std::int64_t> root(shares.size() + 1);
  std::fill(root.begin() + (std::ranges::max_element(shares) - shares.begin()) + 1, root.end(), 1);
  for (const Value output : graph.outputs()) {
    gather(output);
    if (!collectives_[output.id]) collectives_[output.id] = {Collective::Kind::kBroadcast, 0, root};
  }
}

void ShardRules::apply_all() {
  splits_.assign(uses_.size(), std::nullopt);
  collectives_.assign(uses_.size(), std::nullopt);
  deferred_sums_.assign(uses_.size(), std::nullopt);
  for (Value value{0}; value.id < std::ssize(splits_); ++value.id) splits_[value.id] = apply(value);
}

std::optional<ShardRules::Split> ShardRules::split_of(Value value) const {
  return collectives_[value.id] ? std::nullopt : splits_[value.id];
}

const std::vector<std::int64_t>& ShardRules::row_borders(Value weight) {
  std::vector<std::int64_t>& borders = row_borders_[weight.id];
  if (borders.empty()) borders = apportioner_.borders(graph_[weight].type.shape[0], {kRun, kRun});
  return borders;
}

void ShardRules::gather(Value value) {
  const std::optional<Split> split = split_of(value);
  if (!split) return;
  collectives_[value.id] = {Collective::Kind::kGather, split->axis,
                            split->weight
                                ? row_borders(split->weight)
                                : apportioner_.borders(graph_[value].type.shape[split->axis], split->grain)};
}

std::optional<ShardRules::Split> ShardRules::matmul(Value value) {
  const Node& node = graph_[value];
  const Value x = node.inputs[0];
  const Value weight = node.inputs[1];
  const std::optional<Split> split = split_of(x);
  const bool is_weight = graph_[weight].op == Op::kWeight;
  const bool has_experts = graph_[weight].type.shape.rank() > 2;
  for (const Value operand : std::span(node.inputs).subspan(2)) gather(operand);
  if (is_weight && split && split->axis == last_axis(node)) {
    const TensorType& type = graph_[weight].type;
    const std::int64_t block =
        std::max<std::int64_t>(info(type.dtype).block_size, split->grain.fine == 1 ? kRun : 1);
    collectives_[value.id] = {
        Collective::Kind::kSum, split->axis,
        apportioner_.borders(type.shape.row_size(), on_multiples_of(split->grain, block))};
    return std::nullopt;
  }
  gather(x);
  gather(weight);
  if (!is_weight || is_replicated_[value.id]) return std::nullopt;
  return Split{last_axis(node), {}, has_experts ? Value() : weight, value};
}

bool ShardRules::can_defer_sum(Value value) const {
  const std::optional<Collective>& sum = collectives_[value.id];
  return sum && sum->kind == Collective::Kind::kSum && uses_[value.id] == 1;
}

/// Summing over the experts before summing over the ranks leaves one row for each token to exchange.
void ShardRules::expert_sum(Value value) {
  const Value x = graph_[value].inputs[0];
  for (const Value operand : graph_[value].inputs) gather(operand);
  if (!can_defer_sum(x) || joins_sums(x)) return;
  collectives_[value.id] = deferred_sums_[x.id] = std::exchange(collectives_[x.id], std::nullopt);
}

/// The windows of the joint sum only say which ranks have a term.
bool ShardRules::join_sums(Value value) {
  const Node& node = graph_[value];
  const auto is_term = [&](Value x) {
    return can_defer_sum(x) && !joins_sums(x) && graph_[x].type == node.type &&
           graph_[x].extent == node.extent;
  };
  if (node.op != Op::kAdd || !std::ranges::all_of(node.inputs, is_term)) return false;
  Collective joint{Collective::Kind::kSum, last_axis(node)};
  for (const Value x : node.inputs) {
    const std::optional<Collective>& own = deferred_sums_[x.id] =
        std::exchange(collectives_[x.id], std::nullopt);
    if (!own) continue;
    joint.borders.resize(own->borders.size());
    std::ranges::transform(joint.borders, own->borders, joint.borders.begin(), std::plus());
  }
  collectives_[value.id] = std::move(joint);
  return true;
}

std::optional<ShardRules::Split> ShardRules::lookup(Value value) {
  const Value table = graph_[value].inputs[0];
  if (graph_[table].op == Op::kWeight && graph_[graph_[value].inputs[1]].op == Op::kInput)
    collectives_[value.id] = {Collective::Kind::kLookup, 0, row_borders(table)};
  if (const std::optional<Split> split = split_of(table); split && split->axis == 0) gather(table);
  return split_of(table);
}

std::optional<ShardRules::Split> ShardRules::elementwise(const Node& node) {
  std::optional<Split> split = split_of(node.inputs[0]);
  for (const Value operand : std::span(node.inputs).subspan(1)) {
    std::optional<Split> own = split_of(operand);
    if (!own) continue;
    const std::int64_t size = graph_[operand].type.shape[own->axis];
    own->axis += last_axis(node) - last_axis(graph_[operand]);
    const bool lines_up = size == node.type.shape[own->axis] && (own->axis > 0 || !node.extent);
    if (!lines_up || (split && split->axis != own->axis)) {
      gather(operand);
    } else if (!split) {
      split = own;
    }
  }
  return split;
}

/// The op is split if its first operand is split by heads.
std::optional<ShardRules::Split> ShardRules::heads(const Node& node) const {
  std::optional<Split> split = split_of(node.inputs[0]);
  if (!split || split->axis != op_def(node.op).operands[0].head_axis) return std::nullopt;
  if (heads_per_tile(graph_, node) > 0) return Split{.axis = kHeadAxis, .matmul = split->matmul};
  const std::int64_t sharing = heads_sharing(graph_, node, 0);
  const std::int64_t coarse = std::lcm(split->grain.coarse * sharing, heads_per_group(graph_, node));
  return Split{kHeadAxis,
               {split->grain.fine * sharing, coarse},
               sharing == 1 ? split->weight : Value(),
               split->matmul};
}

std::optional<ShardRules::Split> ShardRules::view(const Node& node) const {
  if (node.op == Op::kReshape) return reshape(node);
  std::optional<Split> split = split_of(node.inputs[0]);
  if (!split) return std::nullopt;
  if (node.op == Op::kPermute) {
    const auto& order = node.attributes.order;
    split->axis = static_cast<int>(std::ranges::find(order, split->axis) - order.begin());
  } else if (split->axis == node.attributes.axis) {
    split->weight = {};
  }
  return split;
}

/// The split passes to an axis that starts where the old one does.
std::optional<ShardRules::Split> ShardRules::reshape(const Node& node) const {
  const std::optional<Split> split = split_of(node.inputs[0]);
  if (!split) return std::nullopt;
  const Shape& from = graph_[node.inputs[0]].type.shape;
  const Shape& to = node.type.shape;
  const std::int64_t old_unit = values_after(from, split->axis);
  const bool keeps_rows = node.extent || (split->axis > 0 && to.rank() > 1 && to[0] == from[0]);
  for (int axis = keeps_rows ? 1 : 0; axis < to.rank(); ++axis) {
    const std::int64_t unit = values_after(to, axis);
    if (to[axis] * unit != from[split->axis] * old_unit) continue;
    const Grain values =
        on_multiples_of({split->grain.fine * old_unit, split->grain.coarse * old_unit}, unit);
    return Split{axis, {values.fine / unit, values.coarse / unit}, {}, split->matmul};
  }
  return std::nullopt;
}

std::optional<ShardRules::Split> ShardRules::apply(Value value) {
  const Node& node = graph_[value];
  if (is_parameter(node.op)) return std::nullopt;
  if (node.op == Op::kResult) return graph_.updates_state(value) ? std::nullopt : splits_[node.inputs[0].id];
  std::optional<Split> split;
  switch (op_def(node.op).sharding) {
    case Sharding::kMatMul: return matmul(value);
    case Sharding::kExpertSum: expert_sum(value); return std::nullopt;
    case Sharding::kLookup: return lookup(value);
    case Sharding::kElementwise: return join_sums(value) ? std::nullopt : elementwise(node);
    case Sharding::kScatter:
      return std::nullopt;  // ShardNeeds finds the part of the state that a rank reads.
    case Sharding::kView: split = view(node); break;
    case Sharding::kHeads: split = heads(node); break;
    case Sharding::kRows:
      split = split_of(node.inputs[0]);
      if (split && split->axis == last_axis(node)) split.reset();
      break;
    case Sharding::kGather: break;
  }
  for (std::size_t operand = 0; operand < node.inputs.size(); ++operand) {
    if (!split || (operand > 0 && !has_heads(node, operand))) gather(node.inputs[operand]);
  }
  return split;
}

Window ShardRules::whole(Value value) const {
  const std::optional<Split>& split = splits_[value.id];
  const int axis = split ? split->axis : 0;
  return {axis, 0, graph_[value].type.shape[axis]};
}

Window ShardRules::cover(Value value, Window wanted) const {
  const Node& node = graph_[value];
  const bool can_cut = node.op == Op::kWeight || (is_split(value) && wanted.axis == whole(value).axis);
  if (!can_cut || wanted.size == node.type.shape[wanted.axis]) return whole(value);
  if (op_def(node.op).sharding != Sharding::kHeads) return wanted;
  // An op gives every group the same number of heads, so a window that spans several groups takes them whole.
  // The same goes for tiles.
  const std::int64_t tile = heads_per_tile(graph_, node);
  const std::int64_t size = tile > 0 ? tile : heads_per_group(graph_, node);
  const Window groups = enclosing(kHeadAxis, wanted.begin, wanted.end(), size);
  return groups.size == 1 ? wanted : Window{kHeadAxis, groups.begin * size, groups.size * size};
}

Window ShardRules::operand_window(Value value, Window window, std::size_t operand) const {
  const Node& node = graph_[value];
  const Value input = node.inputs[operand];
  const Shape& shape = graph_[input].type.shape;
  if (!is_split(value)) return whole(input);
  const OpDef& def = op_def(node.op);
  switch (def.sharding) {
    case Sharding::kMatMul:
      return operand == 1 ? Window{shape.rank() - 2, window.begin, window.size} : whole(input);
    case Sharding::kElementwise:
      window.axis -= node.type.shape.rank() - shape.rank();
      return window.axis >= 0 && shape[window.axis] > 1 ? window : whole(input);
    case Sharding::kHeads:
      if (!has_heads(node, operand)) return whole(input);
      if (const std::int64_t tile = heads_per_tile(graph_, node);
          tile > 0 && heads_sharing(graph_, node, operand) > 1)
        return {def.operands[operand].head_axis, window.begin % tile, std::min(window.size, tile)};
      return enclosing(def.operands[operand].head_axis, window.begin, window.end(),
                       heads_sharing(graph_, node, operand));
    case Sharding::kView: return view_operand_window(node, window);
    default: return operand == 0 ? window : whole(input);
  }
}

Window ShardRules::view_operand_window(const Node& node, Window window) const {
  if (node.op == Op::kPermute) return {node.attributes.order[window.axis], window.begin, window.size};
  if (node.op == Op::kSlice) {
    if (window.axis == node.attributes.axis) window.begin += node.attributes.begin;
    return window;
  }
  const Value x = node.inputs[0];
  const int axis = whole(x).axis;
  const std::int64_t unit = values_after(node.type.shape, window.axis);
  return enclosing(axis, window.begin * unit, window.end() * unit, values_after(graph_[x].type.shape, axis));
}

}  // namespace keel::plan
