#include "models/layers/norms.h"

#include <fmt/core.h>

namespace keel::models {

Value rms_norm(ModelBuilder& b, Value x, std::string_view name) {
  const Value gain = b.weight(std::string(name) + ".weight", {b.shape(x).row_size()});
  return b.named(b.graph().rms_norm(x, gain, b.spec().norm_epsilon), name);
}

Value layer_norm(ModelBuilder& b, Value x, std::string_view name) {
  const Value gain = b.weight(std::string(name) + ".weight", {b.shape(x).row_size()});
  const Value bias = b.weight(std::string(name) + ".bias", {b.shape(x).row_size()});
  return b.named(b.graph().layer_norm(x, gain, bias, b.spec().norm_epsilon), name);
}

Value l2_norm(ModelBuilder& b, Value x, float epsilon) {
  if (!x) return x;
  const std::int64_t size = b.shape(x).row_size();
  const Value gain = b.computed_weight(fmt::format("{}{}", kL2NormGain, size), size);
  return b.graph().rms_norm(x, gain, epsilon / static_cast<float>(size));
}

}  // namespace keel::models
