#include "graph/view_rules.h"

#include <optional>

#include "base/errors.h"

namespace keel {
namespace {

/// Strides that visit x's values in order under a new shape, from axis `first` on. Each new axis must
/// fall inside a run of old axes that is evenly spaced in memory.
std::optional<Strides> restride(const Node& x, const Shape& shape, int first) {
  const Shape& old = x.type.shape;
  Strides strides = x.layout.strides;
  int next_old = old.rank() - 1;
  std::int64_t run = 1;   // Values left in the current run,
  std::int64_t step = 1;  // and their spacing.
  for (int axis = shape.rank() - 1; axis >= first; --axis) {
    for (; run % shape[axis] != 0; --next_old) {
      if (next_old < first) return std::nullopt;
      if (old[next_old] == 1) continue;
      if (run == 1) step = x.layout.strides[next_old];
      if (x.layout.strides[next_old] != step * run) return std::nullopt;
      run *= old[next_old];
    }
    strides[axis] = step;
    step *= shape[axis];
    run /= shape[axis];
  }
  for (int axis = shape.rank(); axis < kMaxRank; ++axis) strides[axis] = 0;
  return strides;
}

}  // namespace

Status reshape_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  const Shape& shape = in.requested.shape;
  Node& node = out[0];
  node.type.shape = shape;
  KEEL_TRY(node.type.validate());
  if (shape.element_count() != x.type.shape.element_count()) {
    return error(kInvalid, "{} has a different number of values", to_string(shape));
  }
  if (x.extent && shape[0] != x.type.shape[0]) return error(kInvalid, "an extent's axis must keep its size");
  const std::optional<Strides> strides = restride(x, shape, x.extent ? 1 : 0);
  if (!strides) return error(kInvalid, "this view cannot be seen as {}; cast it first", to_string(shape));
  node.layout.strides = *strides;
  return {};
}

Status slice_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  Node& node = out[0];
  const Shape& shape = x.type.shape;
  const int axis = node.attributes.axis;
  const std::int64_t begin = node.attributes.begin;
  if (axis < 0 || axis >= shape.rank()) return error(kInvalid, "there is no axis {}", axis);
  if (axis == 0 && x.extent) return error(kInvalid, "an extent's axis cannot be sliced");
  const std::int64_t size = in.requested.shape[axis];
  if (begin < 0 || size <= 0 || size > shape[axis] - begin) {
    return error(kInvalid, "{} values from {} on do not fit axis {}", size, begin, axis);
  }
  if (axis == shape.rank() - 1 && begin % info(x.type.dtype).block_size != 0) {
    return error(kInvalid, "{} is not on a block border", begin);
  }
  node.type.shape[axis] = size;
  node.layout.offset += begin * x.layout.strides[axis];
  return {};
}

Status permute_rule(const OpArguments& in, std::span<Node> out) {
  const Node& x = in[0];
  Node& node = out[0];
  const int rank = x.type.shape.rank();
  auto& order = node.attributes.order;
  std::fill(order.begin() + rank, order.end(), -1);
  unsigned seen = 0;
  for (int axis = 0; axis < rank; ++axis) {
    const int from = order[axis];
    if (from < 0 || from >= rank || (seen >> from & 1U) != 0) {
      return error(kInvalid, "the order must list each of the {} axes once", rank);
    }
    seen |= 1U << from;
    node.type.shape[axis] = x.type.shape[from];
    node.layout.strides[axis] = x.layout.strides[from];
  }
  if (x.extent && order[0] != 0) return error(kInvalid, "an extent's axis must stay first");
  if (is_quantized(x.type.dtype) && order[rank - 1] != rank - 1) {
    return error(kInvalid, "a block type's last axis must stay last");
  }
  return {};
}

}  // namespace keel
