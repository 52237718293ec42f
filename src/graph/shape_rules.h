#pragma once

#include "graph/op_table.h"

// The ShapeRule of each computation. The table of ops says which ops use it.

namespace keel::shape_rules {

Status cast_rule(const OpArguments& in, std::span<Node> out);
Status unary_rule(const OpArguments& in, std::span<Node> out);
Status soft_cap_rule(const OpArguments& in, std::span<Node> out);
Status broadcast_rule(const OpArguments& in, std::span<Node> out);
Status gated_rule(const OpArguments& in, std::span<Node> out);
Status clamped_gated_rule(const OpArguments& in, std::span<Node> out);
Status norm_rule(const OpArguments& in, std::span<Node> out);
Status softmax_rule(const OpArguments& in, std::span<Node> out);
Status top_k_rule(const OpArguments& in, std::span<Node> out);
Status matmul_rule(const OpArguments& in, std::span<Node> out);
Status expert_matmul_rule(const OpArguments& in, std::span<Node> out);
Status weighted_sum_rule(const OpArguments& in, std::span<Node> out);
Status gather_rows_rule(const OpArguments& in, std::span<Node> out);
Status gather_within_rule(const OpArguments& in, std::span<Node> out);
Status scatter_rows_rule(const OpArguments& in, std::span<Node> out);
Status rope_rule(const OpArguments& in, std::span<Node> out);
Status attention_rule(const OpArguments& in, std::span<Node> out);
Status paged_attention_rule(const OpArguments& in, std::span<Node> out);
Status select_slots_rule(const OpArguments& in, std::span<Node> out);
Status sparse_attention_rule(const OpArguments& in, std::span<Node> out);
Status causal_conv_rule(const OpArguments& in, std::span<Node> out);
Status delta_rule(const OpArguments& in, std::span<Node> out);
Status selective_scan_rule(const OpArguments& in, std::span<Node> out);
Status concat_rule(const OpArguments& in, std::span<Node> out);
Status head_matmul_rule(const OpArguments& in, std::span<Node> out);
Status top_groups_rule(const OpArguments& in, std::span<Node> out);

}  // namespace keel::shape_rules
