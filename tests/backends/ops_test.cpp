#include <cstdlib>
#include <cstring>
#include <map>

#include "backends/cpu/driver.h"
#include "conformance/op_cases.h"
#include "keel/backends/devices.h"
#include "support/status_checks.h"

namespace keel::kernels {
const KernelTable& emulated_avx512_kernels();
const KernelTable& emulated_avx512_vnni_kernels();
const KernelTable& emulated_avx512_bf16_kernels();
}  // namespace keel::kernels

namespace keel::conformance {
namespace {

using test::is_ok;
using test::must;

std::vector<kernels::Isa> instruction_sets() {
  std::vector<kernels::Isa> sets(kernels::instruction_sets().begin(), kernels::instruction_sets().end());
#ifdef KEEL_HAS_EMULATED_AVX512
  const bool avx2 = sets.at(1).available;
  sets.push_back({"emulated-avx512", avx2, kernels::emulated_avx512_kernels});
  sets.push_back({"emulated-avx512-vnni", avx2, kernels::emulated_avx512_vnni_kernels});
  sets.push_back({"emulated-avx512-bf16", avx2, kernels::emulated_avx512_bf16_kernels});
#endif
  return sets;
}

/// Every case of one op, on every instruction set that can run here.
class CpuOp : public testing::TestWithParam<std::string> {};

TEST_P(CpuOp, MatchesReferenceWithTheSameBitsForAnyThreadCount) {
  const std::vector<kernels::Isa> sets = instruction_sets();
  const cpu::Driver driver(sets);
  const auto open = [&](std::string_view isa, int threads) {
    return must(
        backend::open(driver, {"cpu", 0, {{"isa", std::string(isa)}, {"threads", std::to_string(threads)}}}));
  };
  std::map<std::string_view, Device> devices;
  for (const kernels::Isa& isa : sets) {
    if (isa.available) devices.emplace(isa.name, open(isa.name, 1));
  }
  const std::string best = must(cpu::driver().list()).at(0).properties.at(1).second;
  const Device threaded = open(best, 3);
  const Device reference = must(open_device("reference"));

  int count = 0;
  for (const GraphCase& each : op_cases()) {
    if (!each.name.starts_with(GetParam() + "/")) continue;
    SCOPED_TRACE(each.name);
    const Scenario scenario = must(each.scenario());
    const std::vector<Outcome> expected = must(run_scenario(scenario, reference));
    for (const auto& [isa, device] : devices) {
      const std::vector<Outcome> actual = must(run_scenario(scenario, device));
      EXPECT_TRUE(is_ok(compare(actual, expected, each.tolerance))) << isa;
      if (isa != best) continue;
      EXPECT_TRUE(must(run_scenario(scenario, threaded)) == actual) << "with three threads";
    }
    ++count;
  }
  EXPECT_GT(count, 20);
}

std::vector<std::string> computations() {
  std::vector<std::string> names;
  for (std::uint16_t id = 0; to_string(Op{id}) != "unknown"; ++id) {
    if (is_computation(Op{id})) names.emplace_back(to_string(Op{id}));
  }
  return names;
}

INSTANTIATE_TEST_SUITE_P(All, CpuOp, testing::ValuesIn(computations()),
                         [](const auto& op) { return op.param; });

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
