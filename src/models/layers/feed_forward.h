#pragma once

#include <functional>

#include "models/builder.h"

// Feed-forward blocks. Each takes the normed input, and returns the branch to add to the residual stream.

namespace keel::models {

/// down(activation(up(x)))
Value plain_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, Activation activation);

/// Combines the results of the gate and of the up projection.
using Gate = std::function<Value(GraphBuilder& graph, Value gate, Value up)>;
/// The sum of the chosen experts' down(combine(gate(x), up(x))), each times its routing weight, and of the
/// shared expert's.
Value experts_ffn(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine);

/// down(activation(gate(x)) * up(x)), or the same through experts if the layer has them.
Value gated_ffn(ModelBuilder& b, const LayerSpec& layer, Value x, Activation activation);

}  // namespace keel::models
