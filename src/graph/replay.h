#pragma once

#include <cstddef>
#include <optional>
#include <span>

#include "keel/graph/builder.h"

namespace keel {

/// Nothing for an op that does not exist.
/// Attention may have one more, its sinks.
std::optional<std::size_t> operand_count(Op op);

/// Adds a node like this one, on other operands. There must be `operand_count` of them, and a slice's axis
/// must be below kMaxRank; the builder checks all else.
Value replay(GraphBuilder& builder, const Node& node, std::span<const Value> operands);

}  // namespace keel
