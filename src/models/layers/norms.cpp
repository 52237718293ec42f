#include "models/layers/norms.h"

#include <cmath>

namespace keel::models {

Value rms_norm(ModelBuilder& b, Value x, std::string_view name, std::optional<float> epsilon) {
  const Value gain = b.weight(std::string(name) + ".weight", {b.shape(x).row_size()});
  return b.named(b.graph().rms_norm(x, gain, epsilon.value_or(b.spec().norm_epsilon)), name);
}

Value plain_rms_norm(ModelBuilder& b, Value x) {
  return b.graph().rms_norm(x, b.constant({b.shape(x).row_size()}, 1), b.spec().norm_epsilon);
}

Value grouped_rms_norm(ModelBuilder& b, Value x, const std::string& name) {
  const Shape shape = {b.shape(x)[1], b.shape(x)[2]};
  if (shape[0] == 1) return rms_norm(b, x, name);
  // Files have the gains as a matrix or as one vector.
  const formats::TensorInfo* stored = b.file().find(b.full(name + ".weight"));
  const Value gains = stored != nullptr && stored->shape.rank() == 1
                          ? b.graph().reshape(b.weight(name + ".weight", {shape.element_count()}), shape)
                          : b.weight(name + ".weight", shape, true);
  return b.named(b.graph().mul(plain_rms_norm(b, x), gains), name);
}

Value layer_norm(ModelBuilder& b, Value x, std::string_view name) {
  const Value gain = b.weight(std::string(name) + ".weight", {b.shape(x).row_size()});
  const std::string bias_name = std::string(name) + ".bias";
  const Value bias = b.spec().requires_biases || b.has(bias_name)
                         ? b.weight(bias_name, {b.shape(x).row_size()})
                         : b.constant({b.shape(x).row_size()}, 0);
  return b.named(b.graph().layer_norm(x, gain, bias, b.spec().norm_epsilon), name);
}

Value l2_norm(ModelBuilder& b, Value x, float epsilon) {
  if (!x) return x;
  const std::int64_t size = b.shape(x).row_size();
  const Value gain = b.constant({size}, 1 / std::sqrt(static_cast<float>(size)));
  return b.graph().rms_norm(x, gain, epsilon / static_cast<float>(size));
}

}  // namespace keel::models
