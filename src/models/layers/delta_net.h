#pragma once

#include "models/builder.h"

namespace keel::models {

/// The mixer of Qwen3-Next and its successors: projections, a causal convolution, the gated delta rule and a
/// gated norm. Takes the normed input, and returns the heads [tokens, value heads, value size].
Value gated_delta_net(ModelBuilder& b, const DeltaNetSpec& spec, Value x);

}  // namespace keel::models
