#pragma once

#include <string_view>

#include "models/builder.h"

// Each norm works on the rows of x.

namespace keel::models {

/// Starts the name of the computed weight that turns an RMS norm into an L2 norm.
inline constexpr std::string_view kL2NormGain = "l2_norm.gain.";

Value rms_norm(ModelBuilder& b, Value x, std::string_view name);
Value layer_norm(ModelBuilder& b, Value x, std::string_view name);
/// x / sqrt(sum(x^2) + epsilon)
Value l2_norm(ModelBuilder& b, Value x, float epsilon);

}  // namespace keel::models
