#pragma once

#include "base/checked.h"
#include "kernels/gpu/launch_list_builder.h"

// The lowering to the kernels in this folder, and its parts for one that adds kernels of its own.

namespace keel::gpu {

/// Adds the launches of one computation, or declines it.
void lower(LaunchListBuilder& builder, const Node& node);

inline std::size_t rows(const View& view) {
  return std::size_t{view.shape[0]} * view.shape[1] * view.shape[2];
}
inline std::size_t pieces(std::size_t size, std::size_t piece) { return ceil_div(size, piece); }
/// From the start of the weight's first panel to its last row.
inline std::size_t spanned_rows(const View& weight) {
  return weight.first_row % kPanelRows + weight.shape[2];
}

std::size_t group_per_chunk(const Arguments& with);

/// The value, or a copy if it is not contiguous. For element types.
Operand contiguous(LaunchListBuilder& builder, Value value);
/// A matrix, or the rows of all experts as one. If it is not stored in panels, it is put into them in each
/// run.
Operand in_panels(LaunchListBuilder& builder, Value value);
/// The node's first result, then its first four inputs. Any others go into `Launch::more`.
decltype(Launch::operands) operands_in_order(LaunchListBuilder& builder, const Node& node);

/// A kMode....
U32 elementwise_mode(const Node& node);

/// With sinks, the result is a temporary, from which `add_sinks` then makes the node's.
decltype(Launch::operands) attention_operands(LaunchListBuilder& builder, const Node& node);
/// The extra operands of the attention kernels: the page table and the mask. Each may be absent.
std::vector<Operand> attention_extras(LaunchListBuilder& builder, const Node& node);
void add_sinks(LaunchListBuilder& builder, const Node& node, const Launch& attention);
/// For attention.cl, in runs of more than `few_rows` tokens.
std::size_t group_per_attention_job(const Arguments& with);
/// For runs of up to `launch.settings.few_rows` tokens: adds the launch with a group for each part, and one
/// that merges the parts.
void add_split_attention(LaunchListBuilder& builder, const Node& node, Launch launch);

}  // namespace keel::gpu
