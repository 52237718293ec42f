#pragma once

#include <functional>

#include "models/builder.h"
#include "models/layers/routing.h"

// Feed-forward blocks. Each takes the normed input, and returns the branch to add to the residual stream.

namespace keel::models {

/// down(activate(up(x))). The tensors' names end in `suffix`.
Value plain_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, const std::function<Value(Value)>& activate,
                const std::string& suffix = "");

/// Combines the results of the gate and of the up projection.
using Gate = std::function<Value(GraphBuilder& graph, Value gate, Value up)>;
/// activation(gate) * up
Gate gated_by(Activation activation);

/// down(combine(gate(x), up(x)))
Value dense_ffn(ModelBuilder& b, const DenseSpec& spec, Value x, const Gate& combine);

/// Multiplies rows [tokens, experts used or 1, size] by the chosen experts' matrices in `NAME.weight`.
Value multiply_by_experts(ModelBuilder& b, const ExpertsSpec& spec, const Routing& routing, Value rows,
                          const std::string& name, std::int64_t width);
/// The sum of the chosen experts' down(combine(gate(x), up(x))), each times its routing weight.
Value routed_experts(ModelBuilder& b, const ExpertsSpec& spec, const Routing& routing, Value x,
                     const Gate& combine);
/// Routes x, and adds the shared expert's result to that sum.
Value experts_ffn(ModelBuilder& b, const ExpertsSpec& spec, Value x, const Gate& combine);

/// down(activation(gate(x)) * up(x)), or the same through experts if the layer has them.
Value gated_ffn(ModelBuilder& b, const LayerSpec& layer, Value x, Activation activation);

}  // namespace keel::models
