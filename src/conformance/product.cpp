#include "conformance/product.h"

#include <algorithm>

#include "base/byte_order.h"
#include "conformance/op_cases.h"

namespace keel::conformance {

Result<Tensor> load_mapped(const Device& device, const TensorType& type,
                           const std::shared_ptr<MappedSource>& source) {
  return device.allocate({type, Op::kWeight, kAsMatrix, HostBuffer::wrap(source->bytes, source)});
}

Bytes unroundable_values(const TensorType& type, Random& random) {
  Bytes bytes(type.bytes());
  for (std::size_t i = 0; i < bytes.size(); i += sizeof(float))
    store(&bytes[i], (random.between(0, 1) == 0 ? 127.0F : -127.0F) / 128);
  return bytes;
}

Result<Scenario> exact_product(const TensorType& weight, std::int64_t tokens) {
  ScenarioBuilder b(to_string(weight));
  const Value matrix = random_matrix(b, weight.dtype, weight.shape[0], weight.shape[1]);
  const TensorType type{DType::kF32, {tokens, weight.shape[1]}};
  const Value x = b.parameter(Op::kInput, type, unroundable_values(type, b.random()));
  return b.finish(std::array{b.matmul(x, matrix)});
}

Status expect_results(Rig& rig, const LoadedScenario& loaded, const Scenario& scenario,
                      std::string_view what) {
  KEEL_ASSIGN(const std::vector<Outcome> expected, rig.expected(scenario));
  KEEL_ASSIGN(const std::vector<Outcome> actual, loaded.run(scenario.live));
  const double narrow = narrow_format_tolerance(rig.device().info(), scenario.graph);
  return compare(actual, expected, std::max(kSumTolerance, narrow)).within(what);
}

}  // namespace keel::conformance
