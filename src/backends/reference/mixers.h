#pragma once

#include "backends/reference/ops.h"

// The ops that mix tokens.

namespace keel::reference {

/// Plain, paged or sparse.
Status attention(const Node& node, Inputs in, const View& result);
Status select_slots(const Node& node, Inputs in, const View& result);
Status causal_conv(Inputs in, const View& output, const View& state);
/// The gated delta rule or the selective scan.
Status recurrence(const Node& node, Inputs in, const View& output, const View& state);

}  // namespace keel::reference
