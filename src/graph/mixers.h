#pragma once

#include <cstdint>

#include "keel/graph/graph.h"

// What the backends need to know about the ops that mix tokens: attention and the recurrences.

namespace keel {

constexpr bool is_attention(Op op) {
  return op == Op::kAttention || op == Op::kPagedAttention || op == Op::kMaskedAttention;
}

/// These three return "no value" if the attention has no such operand.
inline Value page_table_of(const Node& attention) {
  return attention.op == Op::kPagedAttention ? attention.inputs[4] : Value();
}
inline Value mask_of(const Node& attention) {
  return attention.op == Op::kMaskedAttention ? attention.inputs[4] : Value();
}
inline Value sinks_of(const Node& attention) {
  const std::size_t place = page_table_of(attention) || mask_of(attention) ? 5 : 4;
  return attention.inputs.size() > place ? attention.inputs[place] : Value();
}

/// Whether each value is the start of its key, as in MLA.
inline bool values_start_keys(const Graph& graph, const Node& attention) {
  const Node& values = graph[attention.inputs[2]];
  return values.op == Op::kSlice && values.inputs[0] == attention.inputs[1] && values.attributes.axis == 2 &&
         values.attributes.begin == 0;
}

/// The number of slots that an attention's ranges can reach.
inline std::int64_t reachable_slots(const Graph& graph, const Node& attention) {
  const Value table = page_table_of(attention);
  return table ? graph[table].type.shape[0] * kPageSlots : graph[attention.inputs[1]].type.shape[0];
}

/// The positions of a recurrence's operands that act as queries and as values. The keys are operand 1.
struct RecurrenceRoles {
  std::size_t queries;
  std::size_t values;
};
constexpr RecurrenceRoles roles_in(Op recurrence) {
  return recurrence == Op::kSelectiveScan ? RecurrenceRoles{2, 0} : RecurrenceRoles{0, 2};
}

/// How many blocks a `select_slots` chooses.
inline std::int64_t selected_blocks(const Node& selection) {
  return selection.type.shape[1] / selection.attributes.count;
}

constexpr std::int64_t key_head_of(std::int64_t head, std::int64_t heads, std::int64_t key_heads,
                                   HeadOrder order) {
  return order == HeadOrder::kTiled ? head % key_heads : head / (heads / key_heads);
}

}  // namespace keel
