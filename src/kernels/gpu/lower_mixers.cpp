#include "kernels/gpu/lower_mixers.h"

#include <fmt/core.h>

#include <algorithm>

#include "graph/mixers.h"

namespace keel::gpu {
namespace {

std::size_t group_per_head_and_share(const Arguments& with) {
  return std::size_t{std::min(with.result.shape[1], kMostStateShares)} * with.result.shape[2];
}

/// What order_tokens.cl makes. All layers with the same slots share it.
struct TokenOrder {
  Operand order;
  Operand arrivals;
};

TokenOrder token_order(LaunchListBuilder& builder, Value slots, Value state, std::int64_t key_heads,
                       U32 fault_kind) {
  const std::int64_t tokens = builder.graph()[slots].type.shape[0];
  const auto limit = static_cast<U32>(builder.graph()[state].type.shape[0]);
  const std::string key = fmt::format("{} {} {}", slots.id, limit, key_heads);
  const Operand arrivals = builder.once("arrivals " + key, [&] {
    return builder.temporary({DType::kI32, {std::min<std::int64_t>(tokens, kMostStateShares) * key_heads}});
  });
  const Operand order = builder.once("order " + key, [&] {
    const Operand made = builder.temporary({DType::kI32, {tokens + 1, 4}});
    builder.add({{"order_tokens"},
                 [](const Arguments& with) -> std::size_t { return with.a.shape[2] > 0 ? 1 : 0; },
                 {made, builder.operand(slots)},
                 {.mode = fault_kind, .count = limit},
                 {arrivals}});
    return made;
  });
  return {order, arrivals};
}

/// Moves the strides of two of an operand's axes to where a Strip takes them from. An axis of -1 gives a
/// stride of 0.
Operand along(Operand operand, int outer, int inner) {
  const View view = operand.view;
  operand.view.strides[1] = outer < 0 ? 0 : view.strides[operand.first_axis + outer];
  operand.view.strides[2] = inner < 0 ? 0 : view.strides[operand.first_axis + inner];
  return operand;
}

}  // namespace

void lower_conv(LaunchListBuilder& builder, const ConvChain& chain) {
  const Node& conv = builder.graph()[chain.conv];
  builder.add({{"causal_conv"},
               group_per_head_and_share,
               {builder.result(chain.last), builder.operand(chain.x), builder.operand(conv.inputs[1]),
                token_order(builder, conv.inputs[3], conv.inputs[2], 1, kFaultConv).order},
               {},
               {builder.result(builder.graph().results(chain.conv)[1]),
                optional_operand(builder, chain.before), optional_operand(builder, chain.after)}});
  builder.fuse_through(chain.last);
}

bool fits_recurrence(const LaunchListBuilder& builder, const RecurrentChain& chain) {
  constexpr std::size_t kLocalBytes =
      sizeof(float) * (5 * std::size_t{kLargestRecurrentHead} + widest_group(4) + 8);
  const Shape& state = builder.graph()[builder.graph()[chain.recurrence].inputs[5]].type.shape;
  return std::max(state[2], state[3]) <= kLargestRecurrentHead && kLocalBytes <= builder.limits().local_bytes;
}

void lower_recurrence(LaunchListBuilder& builder, const RecurrentChain& chain) {
  const Graph& graph = builder.graph();
  const Node& node = graph[chain.recurrence];
  const Source& keys = chain.sources[1];
  const std::int64_t key_heads = graph[keys.x].type.shape[1];
  const bool is_scan = node.op == Op::kSelectiveScan;
  const TokenOrder order =
      token_order(builder, node.inputs[6], node.inputs[5], key_heads, is_scan ? kFaultScan : kFaultDeltaRule);

  const auto rows_of = [&](Value value, int outer, int inner) {
    return value ? along(with_whole_rows(builder, value), outer, inner) : Operand();
  };
  const auto numbers_of = [&](Value value, int outer, int inner) {
    return value ? along(builder.operand(value), outer, inner) : Operand();
  };
  const auto input_of = [&](Value op, std::size_t position) {
    return op ? graph[op].inputs[position] : Value();
  };
  const auto state_of = [&](Value op) {
    return op ? along(builder.result(graph.results(op)[1]), 0, 1) : Operand();
  };

  Launch launch{{"recurrence"}, group_per_head_and_share, {builder.result(chain.last)}};
  for (std::size_t i = 0; i < chain.sources.size(); ++i) {
    const Source& source = chain.sources[i];
    launch.operands[1 + i] = with_whole_rows(builder, source.x);
    launch.strips.insert(launch.strips.end(), {rows_of(input_of(source.conv, 1), 0, 1),
                                               rows_of(source.bias, -1, 0), state_of(source.conv)});
  }
  launch.operands[4] = order.order;
  launch.strips.insert(
      launch.strips.end(),
      {rows_of(input_of(chain.sources[0].norm, 1), -1, -1), rows_of(input_of(keys.norm, 1), -1, -1),
       numbers_of(chain.decays, 0, 1), numbers_of(chain.betas, 0, 1), numbers_of(chain.step_bias, -1, 0),
       numbers_of(chain.rates, -1, 0), state_of(chain.recurrence), numbers_of(chain.skips, -1, 0),
       rows_of(input_of(chain.norm, 1), -1, -1), rows_of(chain.gates, 0, 1), order.arrivals});
  const U32 delta_rule =
      node.attributes.head_order == HeadOrder::kTiled ? kDeltaRuleTiled : kDeltaRuleGrouped;
  launch.settings = {.number = node.attributes.scale,
                     .factor = keys.norm ? graph[keys.norm].attributes.epsilon : 1,
                     .limit = chain.norm ? graph[chain.norm].attributes.epsilon : 1,
                     .mode = is_scan ? kSelectiveScan : delta_rule,
                     .count = keys.conv ? static_cast<U32>(graph[input_of(keys.conv, 1)].type.shape[0]) : 1,
                     .share = chain.gate_mode};
  builder.add(launch);
  if (keys.conv && key_heads < node.type.shape[1] && !builder.limits().knows_last_group) {
    launch.settings.jobs = 1;
    builder.add(std::move(launch));
  }
  builder.fuse_through(chain.last);
}

void lower_select_slots(LaunchListBuilder& builder, const Node& node) {
  const std::int64_t groups = std::min<std::int64_t>(node.type.shape[0], kMostSelectingGroups);
  const std::int64_t blocks = builder.graph()[node.inputs[1]].type.shape[0];
  auto operands = operands_in_order(builder, node);
  operands[4].is_page_table = true;
  Launch launch{
      {"select_slots"},
      [](const Arguments& with) {
        return std::min<std::size_t>(std::max<std::size_t>(rows(with.result), with.share) - with.share,
                                     kMostSelectingGroups);
      },
      operands,
      {.mode = static_cast<U32>(node.attributes.count), .count = static_cast<U32>(selected_blocks(node))},
      {builder.temporary({DType::kF32, {groups, blocks}})}};
  for (; launch.settings.share < node.type.shape[0]; launch.settings.share += kMostSelectingGroups)
    builder.add(launch);
}

void lower_sparse_attention(LaunchListBuilder& builder, const Node& node) {
  builder.add({{"sparse_attention"},
               [](const Arguments& with) { return rows(with.result); },
               operands_in_order(builder, node),
               {.number = node.attributes.scale}});
}

}  // namespace keel::gpu
