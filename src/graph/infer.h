#pragma once

#include <span>

#include "keel/graph/graph.h"

namespace keel {

/// Checks a view or a computation against its inputs among `earlier`, and sets its type and extent,
/// and the layout of a node that owns no memory. On entry `node.type` holds what the caller asked
/// for: the shape of a reshape, the dtype of a cast, or in `shape[0]` the size of a slice.
Status infer(std::span<const Node> earlier, Node& node);

/// The part of `infer` for views of `x`.
Status infer_view(const Node& x, Node& node);

}  // namespace keel
