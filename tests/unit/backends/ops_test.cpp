#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>

#include "backends/cpu/driver.h"
#include "conformance/op_cases.h"
#include "keel/backends/devices.h"
#include "support/sanitizers.h"
#include "support/status_checks.h"

namespace keel::kernels {
const KernelTable& emulated_avx2_vnni_kernels();
const KernelTable& emulated_avx512_kernels();
const KernelTable& emulated_avx512_vnni_kernels();
const KernelTable& emulated_avx512_bf16_kernels();
const KernelTable& emulated_avx512_amx_kernels();
}  // namespace keel::kernels

namespace keel::conformance {
namespace {

using test::is_ok;
using test::must;

std::vector<kernels::Isa> instruction_sets() {
  std::vector<kernels::Isa> sets(kernels::instruction_sets().begin(), kernels::instruction_sets().end());
#ifdef KEEL_HAS_EMULATED_AVX512
  const bool avx2 = sets.at(1).available;
  sets.push_back({"emulated-avx2-vnni", avx2, kernels::emulated_avx2_vnni_kernels});
  sets.push_back({"emulated-avx512", avx2, kernels::emulated_avx512_kernels});
  sets.push_back({"emulated-avx512-vnni", avx2, kernels::emulated_avx512_vnni_kernels});
  sets.push_back({"emulated-avx512-bf16", avx2, kernels::emulated_avx512_bf16_kernels});
  sets.push_back({"emulated-avx512-amx", avx2, kernels::emulated_avx512_amx_kernels});
#endif
  std::erase_if(sets, [](const kernels::Isa& isa) { return !isa.available; });
  // They all divide work in the same way, so one is enough to find a race.
  if (test::kThreadSanitized) return {sets.back()};
  return sets;
}

/// Each instruction set that can run here, with one thread and with three.
struct Variants {
  Variants() {
    for (const kernels::Isa& isa : sets)
      devices.emplace(isa.name, std::pair{open(isa.name, "1"), open(isa.name, "3")});
  }
  Device open(std::string_view isa, const char* threads) const {
    return must(backend::open(driver, {"cpu", 0, {{"isa", std::string(isa)}, {"threads", threads}}}));
  }

  const std::vector<kernels::Isa> sets = instruction_sets();
  const cpu::Driver driver{sets};
  std::map<std::string_view, std::pair<Device, Device>> devices;
};

/// Every case of one op, on every instruction set that can run here.
class CpuOp : public testing::TestWithParam<std::string> {};

TEST_P(CpuOp, MatchesReferenceWithTheSameBitsForAnyThreadCount) {
  const Variants variants;
  const Device reference = must(open_device("reference"));

  int count = 0;
  for (const GraphCase& each : op_cases()) {
    if (!each.name.starts_with(GetParam() + "/")) continue;
    SCOPED_TRACE(each.name);
    const Scenario scenario = must(each.scenario());
    const std::vector<Outcome> expected = must(run_scenario(scenario, reference));
    for (const auto& [isa, pair] : variants.devices) {
      const std::vector<Outcome> actual = must(run_scenario(scenario, pair.first));
      EXPECT_TRUE(is_ok(compare(actual, expected, each.tolerance))) << isa;
      EXPECT_TRUE(must(run_scenario(scenario, pair.second)) == actual) << isa << " with three threads";
    }
    ++count;
  }
  EXPECT_GT(count, 20);
}

std::vector<std::string> computations() {
  std::vector<std::string> names;
  for (std::uint16_t id = 0; to_string(Op{id}) != "unknown"; ++id) {
    if (is_computation(Op{id}) && Op{id} != Op::kResult) names.emplace_back(to_string(Op{id}));
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, CpuOp, testing::ValuesIn(computations()),
                         [](const auto& op) { return op.param; });

constexpr std::int64_t kBatchTokens = 50;

/// The last tokens of `x`, multiplied on their own, must get the bits that they get among all.
void expect_same_bits_in_any_batch(const Variants& variants, ScenarioBuilder& b, Value x, Value weight) {
  std::vector<Value> outputs = {b.matmul(x, weight)};
  for (const std::int64_t count : {1, 2, 3, 4, 5, 6, 7, 8, 9, 35})
    outputs.push_back(b.matmul(b.slice(x, 0, kBatchTokens - count, count), weight));
  const Scenario scenario = must(b.finish(outputs));
  for (const auto& [isa, pair] : variants.devices) {
    const std::vector<Outcome> results = must(run_scenario(scenario, pair.second));
    ASSERT_EQ(results.size(), outputs.size());
    for (const Outcome& part : std::span(results).subspan(1)) {
      ASSERT_FALSE(part.bytes.empty());
      EXPECT_TRUE(std::equal(part.bytes.rbegin(), part.bytes.rend(), results[0].bytes.rbegin()))
          << part.type.shape[0] << " tokens on " << isa;
    }
  }
}

TEST(CpuMatMul, GivesATokenTheSameBitsAloneAndInABatch) {
  const Variants variants;
  for (const DType dtype : numeric_types()) {
    SCOPED_TRACE(info(dtype).name);
    ScenarioBuilder b("batch");
    const Value x = b.random_parameter(Op::kInput, {DType::kF32, {kBatchTokens, 1280}});
    expect_same_bits_in_any_batch(variants, b, x, random_matrix(b, dtype, 83, 1280));
  }
}

TEST(CpuMatMul, TreatsSubnormalsAlikeAloneAndInABatch) {
  ScenarioBuilder b("subnormal");
  const Value x = b.scale(b.random_parameter(Op::kInput, {DType::kF32, {kBatchTokens, 64}}), 1e-37F);
  expect_same_bits_in_any_batch(Variants(), b, x, random_matrix(b, DType::kBF16, 16, 64));
}

/// A NaN's payload becomes the integer that it is rounded to, which UndefinedBehaviorSanitizer then follows.
TEST(CpuMatMul, GivesNaNForANaNWithAnyPayload) {
  constexpr std::int64_t kDepth = 1280;
  const Variants variants;
  for (const DType dtype : numeric_types()) {
    ScenarioBuilder b("payloads");
    std::vector<std::uint32_t> nans(kBatchTokens * kDepth);
    for (std::uint32_t& nan : nans)
      nan = 0x7FC00000U | static_cast<std::uint32_t>(b.random().between(0, 0x3FFFFF));
    const std::span<const std::byte> bytes = std::as_bytes(std::span(nans));
    const Value x =
        b.parameter(Op::kInput, {DType::kF32, {kBatchTokens, kDepth}}, {bytes.begin(), bytes.end()});
    const Value weight = random_matrix(b, dtype, 16, kDepth);
    const Scenario scenario =
        must(b.finish(std::vector{b.matmul(x, weight), b.matmul(b.slice(x, 0, 0, 1), weight)}));
    for (const auto& [isa, pair] : variants.devices) {
      for (const Outcome& outcome : must(run_scenario(scenario, pair.first))) {
        const std::vector<float> values = values_of(outcome);
        ASSERT_FALSE(values.empty());
        EXPECT_TRUE(std::ranges::all_of(values, [](float value) { return std::isnan(value); }))
            << info(dtype).name << " on " << isa;
      }
    }
  }
}

/// The emulated processors each name what they must get, so that no kernel goes untested unnoticed.
TEST(Devices, TheBestInstructionSetIsTheDefault) {
  std::string_view best;
  for (const kernels::Isa& isa : kernels::instruction_sets()) best = isa.available ? isa.name : best;
  const char* expected = std::getenv("KEEL_EXPECTED_ISA");
  EXPECT_EQ(must(cpu::driver().list()).at(0).properties.at(1).second, expected != nullptr ? expected : best);
}

TEST(Compare, RefusesWhatIsOutsideTheTolerance) {
  const auto outcome = [](float value) {
    Bytes bytes(sizeof(value));
    std::memcpy(bytes.data(), &value, sizeof(value));
    return std::vector<Outcome>{{"x", {DType::kF32, {1}}, bytes}};
  };
  EXPECT_TRUE(compare(outcome(100.05F), outcome(100), 1e-3).ok());
  EXPECT_FALSE(compare(outcome(100.2F), outcome(100), 1e-3).ok());
  EXPECT_FALSE(compare(outcome(0.002F), outcome(0), 1e-3).ok());
  EXPECT_FALSE(compare(outcome(__builtin_nanf("")), outcome(0), 1e-3).ok());
  EXPECT_FALSE(compare(outcome(0), outcome(__builtin_nanf("")), 1e-3).ok());
  EXPECT_FALSE(compare(outcome(1), outcome(__builtin_inff()), 1e-3).ok());
}

}  // namespace
}  // namespace keel::conformance
