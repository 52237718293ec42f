#include "plan/shard_rules.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"

namespace keel::plan {
namespace {

/// Devices work on runs of this many values, also of a float type.
constexpr std::int64_t kRun = 32;

int last_axis(const Node& node) { return node.type.shape.rank() - 1; }

Grain on_multiples_of(Grain grain, std::int64_t unit) {
  return {std::lcm(grain.fine, unit), std::lcm(grain.coarse, unit)};
}

std::int64_t heads_per_group(const Graph& graph, const Node& attention) {
  return attention.type.shape[1] / graph[attention.inputs[1]].type.shape[1];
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
    : graph_(graph),
      apportioner_(shares),
      splits_(graph.nodes().size()),
      collectives_(graph.nodes().size()),
      uses_(graph.nodes().size()),
      is_partial_(graph.nodes().size()) {
  for (const Node& node : graph.nodes()) {
    for (const Value input : node.inputs) ++uses_[input.id];
  }
  for (const Value output : graph.outputs()) ++uses_[output.id];
  for (Value value{0}; value.id < std::ssize(splits_); ++value.id) splits_[value.id] = apply(value);
  std::vector<std::int64_t> root(shares.size() + 1);
  std::fill(root.begin() + (std::ranges::max_element(shares) - shares.begin()) + 1, root.end(), 1);
  for (const Value output : graph.outputs()) {
    gather(output);
    if (!collectives_[output.id]) collectives_[output.id] = {Collective::Kind::kBroadcast, 0, root};
  }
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
  const bool has_experts = node.op == Op::kExpertMatMul;
  if (has_experts) gather(node.inputs[2]);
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
  return is_weight ? std::optional(Split{last_axis(node), {}, has_experts ? Value() : weight}) : std::nullopt;
}

/// Summing over the experts before summing over the ranks leaves one row for each token to exchange.
void ShardRules::weighted_sum(Value value) {
  const Value x = graph_[value].inputs[0];
  for (const Value operand : graph_[value].inputs) gather(operand);
  std::optional<Collective>& sum = collectives_[x.id];
  if (!sum || sum->kind != Collective::Kind::kSum || uses_[x.id] > 1) return;
  collectives_[value.id] = std::exchange(sum, std::nullopt);
  is_partial_[x.id] = true;
}

std::optional<ShardRules::Split> ShardRules::gather_rows(Value value) {
  const Value table = graph_[value].inputs[0];
  if (graph_[table].op == Op::kWeight && graph_[graph_[value].inputs[1]].op == Op::kInput)
    collectives_[value.id] = {Collective::Kind::kLookup, 0, row_borders(table)};
  if (const std::optional<Split> split = split_of(table); split && split->axis == 0) gather(table);
  return split_of(table);
}

std::optional<ShardRules::Split> ShardRules::elementwise(const Node& node) {
  const std::optional<Split> first = split_of(node.inputs[0]);
  std::optional<Split> second = split_of(node.inputs[1]);
  if (!second) return first;
  const Node& b = graph_[node.inputs[1]];
  const std::int64_t size = b.type.shape[second->axis];
  second->axis += last_axis(node) - last_axis(b);
  const bool lines_up = size == node.type.shape[second->axis] && (second->axis > 0 || !node.extent);
  if (lines_up && (!first || first->axis == second->axis)) return first ? first : second;
  gather(node.inputs[1]);
  return first;
}

/// The split passes to an axis that starts where the old one does.
std::optional<ShardRules::Split> ShardRules::reshape(const Node& node) const {
  const std::optional<Split> split = split_of(node.inputs[0]);
  if (!split) return std::nullopt;
  const Shape& from = graph_[node.inputs[0]].type.shape;
  const Shape& to = node.type.shape;
  const std::int64_t old_unit = values_after(from, split->axis);
  for (int axis = node.extent ? 1 : 0; axis < to.rank(); ++axis) {
    const std::int64_t unit = values_after(to, axis);
    if (to[axis] * unit != from[split->axis] * old_unit) continue;
    const Grain values =
        on_multiples_of({split->grain.fine * old_unit, split->grain.coarse * old_unit}, unit);
    return Split{axis, {values.fine / unit, values.coarse / unit}};
  }
  return std::nullopt;
}

std::optional<ShardRules::Split> ShardRules::apply(Value value) {
  const Node& node = graph_[value];
  if (is_parameter(node.op)) return std::nullopt;
  std::optional<Split> split = split_of(node.inputs[0]);
  const int axis = split ? split->axis : -1;
  std::size_t windowed_operands = 1;
  switch (node.op) {
    case Op::kMatMul:
    case Op::kExpertMatMul: return matmul(value);
    case Op::kWeightedSum: weighted_sum(value); return std::nullopt;
    case Op::kGatherRows: return gather_rows(value);
    case Op::kAdd:
    case Op::kMul:
    case Op::kClampedGated:
    case Op::kGated: return elementwise(node);
    case Op::kScatterRows: return std::nullopt;  // A rank stores the part of a state that it reads.
    case Op::kCast:
    case Op::kScale:
    case Op::kSoftCap:
    case Op::kActivate: break;
    case Op::kReshape: split = reshape(node); break;
    case Op::kSlice:
      if (split && axis == node.attributes.axis) split->weight = {};
      break;
    case Op::kPermute:
      if (split)
        split->axis =
            static_cast<int>(std::ranges::find(node.attributes.order, axis) - node.attributes.order.begin());
      break;
    case Op::kRmsNorm:
    case Op::kLayerNorm:
      if (axis == last_axis(node)) split.reset();
      break;
    case Op::kRope:
      if (axis != 1) split.reset();
      break;
    case Op::kAttention:
      if (axis != 1) split.reset();
      if (split) split->grain.coarse = std::lcm(split->grain.coarse, heads_per_group(graph_, node));
      windowed_operands = 3;
      break;
    default: split.reset();
  }
  for (const Value operand : std::span(node.inputs).subspan(split ? windowed_operands : 0)) gather(operand);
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
  if (node.op != Op::kAttention) return wanted;
  // Each group of an attention has the same number of heads, so several groups are taken whole.
  const std::int64_t heads = heads_per_group(graph_, node);
  const Window groups = enclosing(1, wanted.begin, wanted.end(), heads);
  return groups.size == 1 ? wanted : Window{1, groups.begin * heads, groups.size * heads};
}

Window ShardRules::operand_window(Value value, Window window, std::size_t operand) const {
  const Node& node = graph_[value];
  const Value input = node.inputs[operand];
  const Shape& shape = graph_[input].type.shape;
  if (!is_split(value)) return whole(input);
  switch (node.op) {
    case Op::kMatMul: return operand == 0 ? whole(input) : Window{0, window.begin, window.size};
    case Op::kExpertMatMul: return operand == 1 ? Window{1, window.begin, window.size} : whole(input);
    case Op::kAdd:
    case Op::kMul:
    case Op::kClampedGated:
    case Op::kGated:
      window.axis -= node.type.shape.rank() - shape.rank();
      return window.axis >= 0 && shape[window.axis] > 1 ? window : whole(input);
    case Op::kReshape: {
      const int axis = whole(input).axis;
      const std::int64_t unit = values_after(node.type.shape, window.axis);
      return enclosing(axis, window.begin * unit, window.end() * unit, values_after(shape, axis));
    }
    case Op::kSlice:
      if (window.axis == node.attributes.axis) window.begin += node.attributes.begin;
      return window;
    case Op::kPermute: return {node.attributes.order[window.axis], window.begin, window.size};
    case Op::kAttention:
      if (operand == 1 || operand == 2)
        return enclosing(1, window.begin, window.end(), heads_per_group(graph_, node));
      if (operand == 4) return {0, window.begin, window.size};
      break;
    default: break;
  }
  return operand == 0 ? window : whole(input);
}

}  // namespace keel::plan
