#pragma once

#include <optional>
#include <string_view>

#include "models/builder.h"

// Each norm works on the rows of x.

namespace keel::models {

/// Without an epsilon, it takes the model's.
Value rms_norm(ModelBuilder& b, Value x, std::string_view name, std::optional<float> epsilon = {});
/// An RMS norm without gains.
Value plain_rms_norm(ModelBuilder& b, Value x);
/// For x [tokens, groups, size], with gains of its own for each group.
Value grouped_rms_norm(ModelBuilder& b, Value x, const std::string& name);
Value layer_norm(ModelBuilder& b, Value x, std::string_view name);
/// x / sqrt(sum(x^2) + epsilon)
Value l2_norm(ModelBuilder& b, Value x, float epsilon);

}  // namespace keel::models
