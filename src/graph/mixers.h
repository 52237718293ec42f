#pragma once

#include <cstdint>

#include "keel/graph/graph.h"

// What the backends need to know about the ops that mix tokens: attention and the gated delta rule.

namespace keel {

constexpr bool is_attention(Op op) { return op == Op::kAttention || op == Op::kPagedAttention; }

/// These two return "no value" if the attention has no such operand.
inline Value page_table_of(const Node& attention) {
  return attention.op == Op::kPagedAttention ? attention.inputs[4] : Value();
}
inline Value sinks_of(const Node& attention) {
  const std::size_t place = attention.op == Op::kPagedAttention ? 5 : 4;
  return attention.inputs.size() > place ? attention.inputs[place] : Value();
}

/// The number of slots that an attention's ranges can reach.
inline std::int64_t reachable_slots(const Graph& graph, const Node& attention) {
  const Value table = page_table_of(attention);
  return table ? graph[table].type.shape[0] * kPageSlots : graph[attention.inputs[1]].type.shape[0];
}

constexpr std::int64_t key_head_of(std::int64_t head, std::int64_t heads, std::int64_t key_heads,
                                   HeadOrder order) {
  return order == HeadOrder::kTiled ? head % key_heads : head / (heads / key_heads);
}

}  // namespace keel
