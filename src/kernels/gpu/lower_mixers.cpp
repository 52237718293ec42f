#include "kernels/gpu/lower_mixers.h"

#include <algorithm>

#include "graph/mixers.h"

namespace keel::gpu {
namespace {

std::size_t group_per_head(const Arguments& with) {
  return with.result.shape[1] == 0 ? 0 : with.result.shape[2];
}

}  // namespace

void lower_causal_conv(LaunchListBuilder& builder, const Node& node) {
  builder.add({{"causal_conv"},
               group_per_head,
               {builder.result(), builder.operand(node.inputs[0]), builder.operand(node.inputs[1]),
                builder.operand(node.inputs[3])},
               {},
               {builder.result(builder.graph().results(builder.current())[1])}});
}

void lower_recurrence(LaunchListBuilder& builder, const Node& node) {
  const auto operand = [&](std::size_t position) { return builder.operand(node.inputs[position]); };
  const Value state = builder.graph().results(builder.current())[1];
  const RecurrenceRoles roles = roles_in(node.op);
  U32 mode = node.attributes.head_order == HeadOrder::kTiled ? kDeltaRuleTiled : kDeltaRuleGrouped;
  if (node.op == Op::kSelectiveScan) mode = kSelectiveScan;
  builder.add({{"recurrence"},
               group_per_head,
               {builder.result(), operand(roles.queries), operand(1), operand(roles.values), operand(3)},
               {.number = node.attributes.scale, .mode = mode},
               {operand(4), builder.result(state), operand(6)}});
}

void lower_select_slots(LaunchListBuilder& builder, const Node& node) {
  const std::int64_t groups = std::min<std::int64_t>(node.type.shape[0], kMostSelectingGroups);
  const std::int64_t blocks = builder.graph()[node.inputs[1]].type.shape[0];
  builder.add(
      {{"select_slots"},
       [](const Arguments& with) { return std::min<std::size_t>(rows(with.result), kMostSelectingGroups); },
       operands_in_order(builder, node),
       {.mode = static_cast<U32>(node.attributes.count), .count = static_cast<U32>(selected_blocks(node))},
       {builder.temporary({DType::kF32, {groups, blocks}})}});
}

void lower_sparse_attention(LaunchListBuilder& builder, const Node& node) {
  builder.add({{"sparse_attention"},
               [](const Arguments& with) { return rows(with.result); },
               operands_in_order(builder, node),
               {.number = node.attributes.scale}});
}

}  // namespace keel::gpu
