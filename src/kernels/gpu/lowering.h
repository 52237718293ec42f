#pragma once

#include "base/checked.h"
#include "kernels/gpu/launch_list_builder.h"

// The lowering to the kernels in this folder, and its parts for one that adds kernels of its own.

namespace keel::gpu {

/// A Lowering.
void lower(LaunchListBuilder& builder, const Node& node);

inline std::size_t rows(const View& view) {
  return std::size_t{view.shape[0]} * view.shape[1] * view.shape[2];
}
inline std::size_t pieces(std::size_t size, std::size_t piece) { return ceil_div(size, piece); }

std::size_t group_per_row(const Arguments& with);
std::size_t group_per_chunk(const Arguments& with);

/// The value, or a copy if it is not contiguous. For element types.
Operand contiguous(LaunchListBuilder& builder, Value value);
/// The same, if it is enough that each row is contiguous.
Operand with_whole_rows(LaunchListBuilder& builder, Value value);
inline Operand optional_operand(LaunchListBuilder& builder, Value value) {
  return value ? builder.operand(value) : Operand();
}
inline Operand page_table_operand(LaunchListBuilder& builder, Value value) {
  Operand table = optional_operand(builder, value);
  table.is_page_table = true;
  return table;
}
/// A matrix, or the rows of all experts as one. If it is not stored in panels, it is put into them in each
/// run.
Operand in_panels(LaunchListBuilder& builder, Value value);
/// The node's first result, then its first four inputs. Any others go into `Launch::more`.
decltype(Launch::operands) operands_in_order(LaunchListBuilder& builder, const Node& node);

/// A kMode....
U32 elementwise_mode(const Node& node);

}  // namespace keel::gpu
