// What the kernels compute.

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/self_test.h"
#include "fixture.h"
#include "keel/backends/devices.h"
#include "keel/conformance/check.h"

namespace keel::test {
namespace {

using namespace conformance;
using enum DType;

Scenario scenario_of(const std::function<Value(ScenarioBuilder&)>& build) {
  return must(GraphCase{"opencl", 0, [&](ScenarioBuilder& b) { return std::vector{build(b)}; }}.scenario());
}

void expect_agreement(const Scenario& scenario, const Device& device) {
  const Device reference = must(open_device("reference"));
  EXPECT_TRUE(is_ok(
      compare(must(run_scenario(scenario, device)), must(run_scenario(scenario, reference)), kSumTolerance)));
}

Value attend(ScenarioBuilder& b, std::span<const std::int32_t> ranges, std::int64_t slots,
             std::int64_t head_size = 24) {
  const auto tokens = b.tokens(std::ssize(ranges) / 2);
  const Value keys = b.random_parameter(Op::kState, {kF16, {slots, 2, head_size}});
  const Value values = b.random_parameter(Op::kState, {kF16, {slots, 2, head_size}});
  const Value queries = b.activations(tokens, Sizes{6, head_size});
  return b.attention(queries, keys, values, b.integers(tokens, ranges, 2),
                     2 / std::sqrt(static_cast<float>(head_size)));
}

Value multiply(ScenarioBuilder& b, const TensorType& weight, std::int64_t tokens) {
  const Value x = b.activations(b.tokens(tokens), Sizes{weight.shape[1]});
  return b.matmul(x, b.random_parameter(Op::kWeight, weight, Form::kPlain, 0.03F));
}

TEST_F(OpenCl, PassesTheConformanceSuite) {
  const CheckReport report = must(check_device([] { return open_device("opencl:cache=0"); },
                                               {.filter = kSanitized ? "/Q8_0/" : "", .quick = true}));
  for (const CaseResult& each : report.cases) {
    EXPECT_EQ(each.verdict, Verdict::kPassed) << each.name << ": " << each.message;
  }
  EXPECT_GE(report.count(Verdict::kPassed), kSanitized ? 50 : 2000);
}

TEST_F(OpenCl, PassesTheSelfTest) {
  if (kSanitized) GTEST_SKIP() << "it differs only inside kernels, where sanitizers see nothing";
  EXPECT_TRUE(is_ok(self_test(open_opencl(), must(open_device("cpu")))));
}

TEST_F(OpenCl, WorksWithoutOptionsAndWithinSmallLimits) {
  if (kSanitized) GTEST_SKIP() << "it differs only inside kernels, where sanitizers see nothing";
  expect_cases_pass(open_opencl(":vector=4:fp16=0:subgroups=0:max_group=24"),
                    {"matmul/Q4_K/*[0-9]/exact", "matmul/Q4_K/*rows-of-weight", "attention/*/causal/*",
                     "layer_norm/*", "scatter_rows/F16/7x*", "layer/experts/Q4_K/*", "layer/*delta-net/*"});
}

TEST_F(OpenCl, DeclinesWhatDoesNotFitLocalMemoryAndRunsTheRest) {
  const Device device = open_opencl(":max_local=6K");
  expect_cases_pass(device, {"matmul/Q8_0/65x*", "attention/F16/1x9x3x64x64x37/*"});
  const Scenario wide = scenario_of([](ScenarioBuilder& b) { return attend(b, std::array{0, 3}, 4, 128); });
  EXPECT_TRUE(fails_with(run_scenario(wide, device), StatusCode::kUnsupported, {"attention"}));
}

TEST_F(OpenCl, DeclinesWhatDoesNotFitOneAllocationAndRunsTheRest) {
  const Device device = open_opencl(":max_alloc=64K");
  const auto product = [](std::int64_t rows) {
    return scenario_of([=](ScenarioBuilder& b) { return multiply(b, {kQ8_0, {rows, 1024}}, 1); });
  };
  expect_agreement(product(32), device);
  // 33 rows would fit, but not as two panels.
  EXPECT_TRUE(fails_with(run_scenario(product(33), device), StatusCode::kUnsupported, {"matmul"}));

  const Scenario two_temporaries = scenario_of([](ScenarioBuilder& b) {
    const Value x = b.random_parameter(Op::kInput, {kF32, {10000}});
    return b.add(b.scale(x, 2), b.scale(x, 3));
  });
  EXPECT_TRUE(fails_with(run_scenario(two_temporaries, device), StatusCode::kUnsupported));
  EXPECT_TRUE(fails_with(device.allocate_workspace(65540), StatusCode::kOutOfMemory,
                         {"largest allocation is 64.0 KiB"}));
}

TEST_F(OpenCl, AttendsWithHeadsLargerThanUsual) {
  if (kSanitized) GTEST_SKIP() << "it differs only inside kernels, where sanitizers see nothing";
  const auto build = [](ScenarioBuilder& b) { return attend(b, std::array{0, 3, 5, 300}, 300, 580); };
  expect_agreement(scenario_of(build), open_opencl());
}

/// The first token alone takes the kernels for decoding, and with the others those for prompts.
void expect_same_bits_alone(Scenario scenario, const Device& device) {
  expect_agreement(scenario, device);
  const Outcome together = must(run_scenario(scenario, device)).at(0);
  scenario.live = {1};
  const Outcome alone = must(run_scenario(scenario, device)).at(0);
  const auto token_bytes = std::ssize(alone.bytes) / alone.type.shape[0];
  EXPECT_TRUE(std::equal(alone.bytes.begin(), alone.bytes.begin() + token_bytes, together.bytes.begin()));
}

TEST_F(OpenCl, GivesTheSameBitsForAnyBatchSize) {
  const Device device = open_opencl();
  for (const TensorType& weight : {TensorType{kQ8_0, {70, 1184}}, TensorType{kF16, {70, 1101}}}) {
    expect_same_bits_alone(scenario_of([&](ScenarioBuilder& b) { return multiply(b, weight, 70); }), device);
  }
  for (const std::int32_t end : {200, 900, 5000}) {
    std::vector<std::int32_t> ranges;
    for (std::int32_t token = 0; token < 11; ++token) ranges.insert(ranges.end(), {7 + token, end - token});
    expect_same_bits_alone(scenario_of([&](ScenarioBuilder& b) { return attend(b, ranges, 5000); }), device);
  }
}

TEST_F(OpenCl, ReportsBadIndicesInTheWordsOfTheReference) {
  const Device device = open_opencl();
  const Device reference = must(open_device("reference"));
  const auto expect_refusal = [&](const std::function<Value(ScenarioBuilder&)>& build) {
    const Scenario scenario = scenario_of(build);
    const Status expected = run_scenario(scenario, reference).status();
    const std::string_view words = expected.message().substr(std::string_view("reference").size());
    EXPECT_TRUE(fails_with(run_scenario(scenario, device), StatusCode::kOutOfRange, {words}));
  };
  for (const std::int32_t bad : {-1, 600, 2147483647}) {
    expect_refusal([&](ScenarioBuilder& b) {
      const Value table = b.random_parameter(Op::kWeight, {kF16, {600, 8}});
      return b.gather_rows(table, b.integers(b.tokens(2), std::array{1, bad}));
    });
    expect_refusal([&](ScenarioBuilder& b) {
      const auto tokens = b.tokens(2);
      const Value state = b.random_parameter(Op::kState, {kF16, {600, 8}});
      const Value where = b.integers(tokens, std::array{1, bad});
      return b.scatter_rows(state, where, b.activations(tokens, Sizes{8}));
    });
    expect_refusal([&](ScenarioBuilder& b) { return attend(b, std::array{0, 3, 2, bad}, 599); });
  }
}

}  // namespace
}  // namespace keel::test
