#pragma once

#include "graph/op_table.h"

// The shape rules of the views. They also work out the view's layout.

namespace keel {

Status reshape_rule(const OpArguments& in, std::span<Node> out);
Status slice_rule(const OpArguments& in, std::span<Node> out);
Status permute_rule(const OpArguments& in, std::span<Node> out);

}  // namespace keel
