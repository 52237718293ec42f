// The gated delta rule, against numbers that follow from its definition.

#include <cmath>

#include "conformance/op_cases.h"
#include "keel/backends/devices.h"
#include "support/status_checks.h"

namespace keel::conformance {
namespace {

using test::must;

Value constant(ScenarioBuilder& b, Op role, const Shape& shape, const std::vector<float>& values) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(values));
  return b.parameter(role, {DType::kF32, shape}, {bytes.begin(), bytes.end()});
}

TEST(GatedDeltaRule, DecaysCorrectsAndLeavesItsSourceSlot) {
  ScenarioBuilder b("by hand");
  const Value q = constant(b, Op::kInput, {2, 1, 2}, {1, 1, 0, 1});
  const Value k = constant(b, Op::kInput, {2, 1, 2}, {1, 0, 1, 1});
  const Value v = constant(b, Op::kInput, {2, 1, 1}, {10, 3});
  const Value log_decay = constant(b, Op::kInput, {2, 1}, {std::log(0.5F), 0});
  const Value beta = constant(b, Op::kInput, {2, 1}, {0.5F, 0.25F});
  const Value state = constant(b, Op::kState, {2, 1, 2, 1}, {4, 2, NAN, NAN});
  const Value slots = b.integers({Extent(), 2}, std::array{0, 1, 1, 1}, 2);
  const Scenario scenario =
      must(b.finish(std::array{b.gated_delta_rule(q, k, v, log_decay, beta, state, slots, 2)[0]}));

  // The first token decays (4, 2) to (2, 1), and adds (10 - 2) / 2 to the first entry, which gives (6, 1).
  // The second adds (3 - 7) / 4 to both, which gives (5, 0).
  const std::vector<float> expected[] = {{14, 0}, {4, 2, 5, 0}};
  for (const char* device : {"reference", "cpu"}) {
    const std::vector<Outcome> outcomes = must(run_scenario(scenario, must(open_device(device))));
    for (std::size_t result = 0; result < 2; ++result) {
      const std::vector<float> actual = values_of(outcomes.at(result));
      ASSERT_EQ(actual.size(), expected[result].size());
      for (std::size_t i = 0; i < actual.size(); ++i)
        EXPECT_NEAR(actual[i], expected[result][i], 1e-5) << device;
    }
  }
}

TEST(GatedDeltaRule, GivesTheSameBitsOnTheCpuInOneBatchOrTwo) {
  const auto run = [](std::int64_t first_batch) {
    constexpr std::int64_t kTokens = 9;
    ScenarioBuilder b("batches");
    const Value heads = b.random_parameter(Op::kInput, {DType::kF32, {kTokens, 3, 19}}, Form::kPlain, 0.1F);
    const Value gates = b.random_parameter(Op::kInput, {DType::kF32, {kTokens, 3}}, Form::kPlain, 0.3F);
    const Value slots = b.integers({Extent(), kTokens}, std::vector<std::int32_t>(2 * kTokens), 2);
    Value state = b.random_parameter(Op::kState, {DType::kF32, {1, 3, 19, 19}});
    Value last;
    for (std::int64_t begin = 0, size = first_batch; begin < kTokens; begin += size, size = kTokens - begin) {
      const Value x = b.slice(heads, 0, begin, size);
      const Value gate = b.slice(gates, 0, begin, size);
      const auto [y, updated] =
          b.gated_delta_rule(x, x, x, gate, gate, state, b.slice(slots, 0, begin, size), 1);
      state = updated;
      last = b.slice(y, 0, size - 1, 1);
    }
    const std::vector<Outcome> outcomes =
        must(run_scenario(must(b.finish({&last, 1})), must(open_device("cpu"))));
    return std::pair(outcomes.at(0).bytes, outcomes.at(1).bytes);
  };
  EXPECT_TRUE(run(9) == run(4));
}

}  // namespace
}  // namespace keel::conformance
