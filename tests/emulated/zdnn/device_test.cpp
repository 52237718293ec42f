// The backend in this process, where the model's counters and faults are within reach.

#include <algorithm>
#include <cmath>

#include "backends/zdnn/driver.h"
#include "conformance/op_cases.h"
#include "conformance/product.h"
#include "exec/probe.h"
#include "keel/backends/devices.h"
#include "model/abi.h"
#include "support/engine_helpers.h"

namespace keel::test {
namespace {

using conformance::Scenario;

class Zdnn : public ::testing::Test {
 protected:
  static Device open(const char* profile, std::string_view spec = "zdnn") {
    keel_model_reset(profile);
    return must(open_device(spec));
  }
  void TearDown() override {
    EXPECT_EQ(keel_model_count("live"), 0U);
    EXPECT_EQ(keel_model_count("misuse"), 0U);
  }

  /// Each row within 1/64 of the largest value that `reference` gives in it, however small or large.
  static ::testing::AssertionResult is_right(const Scenario& scenario,
                                             const std::vector<conformance::Outcome>& actual) {
    const std::vector<float> got = values_of(actual[0]);
    const std::vector<float> wanted =
        values_of(must(run_scenario(scenario, must(open_device("reference"))))[0]);
    const std::size_t width = actual[0].type.shape.row_size();
    for (std::size_t row = 0; row < wanted.size(); row += width) {
      float largest = 0;
      for (const float value : std::span(wanted).subspan(row, width))
        largest = std::isfinite(value) ? std::max(largest, std::abs(value)) : largest;
      for (std::size_t i = row; i < row + width; ++i) {
        if (got[i] == wanted[i] || (std::isnan(got[i]) && std::isnan(wanted[i])) ||
            std::abs(got[i] - wanted[i]) <= largest / 64)
          continue;
        return ::testing::AssertionFailure() << "value " << i << " is " << got[i] << ", not " << wanted[i];
      }
    }
    return ::testing::AssertionSuccess();
  }

  const TempDir folder;
};

Scenario scaled_product(float x_size, float weight_size, std::int64_t tokens = 40) {
  conformance::ScenarioBuilder b("scaled");
  const Value weight = b.random_parameter(Op::kWeight, {DType::kF32, {200, 100}}, {}, weight_size);
  const Value x = b.random_parameter(Op::kInput, {DType::kF32, {tokens, 100}}, {}, x_size);
  return must(b.finish(std::array{b.matmul(x, weight)}));
}

TEST_F(Zdnn, SaysWhetherTheLibraryOrTheAcceleratorIsMissing) {
  EXPECT_TRUE(
      fails_with(zdnn::Driver("libzdnn-absent.so").list(), StatusCode::kNotFound, {"libzdnn is missing"}));
  keel_model_reset("absent");
  EXPECT_TRUE(fails_with(open_device("zdnn"), StatusCode::kUnsupported, {"no accelerator"}));
}

TEST_F(Zdnn, TilesGranitesOutputMatrixOnlyWhereItMust) {
  const Scenario scenario = must(conformance::exact_product({DType::kF16, {49159, 64}}, 1));
  for (const auto& [profile, calls] : {std::pair{"z16", 2U}, {"z17", 1U}}) {
    EXPECT_TRUE(is_right(scenario, must(run_scenario(scenario, open(profile)))));
    EXPECT_EQ(keel_model_count("zdnn_transform_origtensor"), calls) << profile;
  }
}

TEST_F(Zdnn, RecomputesWhatIsOutOfRange) {
  const std::pair<float, float> sizes[] = {{1e12F, 1e-3F}, {1e-3F, 1e12F}, {1e6F, 1e6F},
                                           {1e-12F, 1e6F}, {1e6F, 1e-12F}, {3e-6F, 3e-6F}};
  for (const char* profile : {"z16", "z17", "tiny"}) {
    for (const auto& [x, weight] : sizes) {
      const Scenario scenario = scaled_product(x, weight);
      EXPECT_TRUE(is_right(scenario, must(run_scenario(scenario, open(profile)))))
          << profile << " " << x << " " << weight;
      EXPECT_EQ(keel_model_count("misuse"), 0U);
    }
  }
}

TEST_F(Zdnn, WarnsOnceThatTheCpuDoesItsWork) {
  const Device device = open("z16");
  const CapturedLog log;
  must(run_scenario(scaled_product(1, 1), device));
  EXPECT_EQ(log.text(), "");
  must(run_scenario(scaled_product(1e12F, 1), device));
  const std::size_t one_warning = log.text().size();
  EXPECT_NE(log.text().find("outside the accelerator's range"), std::string::npos);
  must(run_scenario(scaled_product(1e12F, 1), device));
  EXPECT_EQ(log.text().size(), one_warning);
}

TEST_F(Zdnn, ATileOfTinyWeightsIsNotHiddenByItsNeighbour) {
  conformance::ScenarioBuilder b("uneven");
  const Value weight = b.random_parameter(Op::kWeight, {DType::kF32, {8, 192}}, {}, 1);
  const Value x = b.random_parameter(Op::kInput, {DType::kF32, {1, 192}}, {}, 1);
  Scenario scenario = must(b.finish(std::array{b.matmul(x, weight)}));
  auto* weights = reinterpret_cast<float*>(scenario.parameters[0].data());
  for (std::size_t i = 0; i < std::size_t{8} * 192; ++i) weights[i] *= i % 192 < 96 ? 1 : 1e-12F;
  std::fill_n(scenario.parameters[1].begin(), 96 * sizeof(float), std::byte{0});
  EXPECT_TRUE(is_right(scenario, must(run_scenario(scenario, open("tiny")))));
}

TEST_F(Zdnn, AnInfiniteWeightTakesOnlyItsBandOffTheAccelerator) {
  Scenario scenario = scaled_product(1, 1);
  std::ranges::copy(std::bit_cast<std::array<std::byte, 4>>(INFINITY), scenario.parameters[0].begin());
  EXPECT_TRUE(is_right(scenario, must(run_scenario(scenario, open("tiny")))));
  EXPECT_EQ(keel_model_count("zdnn_matmul_op"), 2U);  // Of two bands with two tiles each.
}

TEST_F(Zdnn, TransformsAnUploadInPiecesOnceAndAgainOnlyWhatIsWritten) {
  const Device device = open("tiny");
  const Scenario scenario = scaled_product(1, 1);
  const HostBuffer bytes = must(HostBuffer::copy_of(scenario.parameters[0]));
  const Tensor weight =
      must(device.allocate({{DType::kF32, {200, 100}}, Op::kWeight, conformance::kAsMatrix}));
  Queue queue = must(device.make_queue());
  for (std::size_t piece = 0; piece < 12; ++piece) {
    const std::size_t at = (11 + 5 * piece) % 12 * 7001;  // Out of order, as from a worker's cache.
    must(queue.write(weight, at, bytes.slice(at, 7001)).wait());
  }
  EXPECT_EQ(keel_model_count("matrices_transformed"), 4U);
  const auto loaded = must(conformance::LoadedScenario::create(scenario, device, {&weight, 1}));
  EXPECT_TRUE(is_right(scenario, must(loaded.run({}))));
  EXPECT_EQ(keel_model_count("matrices_transformed"), 4U);
  for (const std::size_t at : {0, 400}) must(queue.write(weight, at, bytes.slice(at, 4)).wait());
  for (int run = 0; run < 2; ++run) EXPECT_TRUE(is_right(scenario, must(loaded.run({}))));
  EXPECT_EQ(keel_model_count("matrices_transformed"), 6U);
}

TEST_F(Zdnn, KeepsNoCopyOfAWeightThatCanBeReadAgain) {
  const Device device = open("tiny");
  Scenario scenario = scaled_product(1, 1);
  std::ranges::copy(std::bit_cast<std::array<std::byte, 4>>(INFINITY), scenario.parameters[0].end() - 4);
  std::vector<std::int64_t> reads;
  StorageRequest request{{DType::kF32, {200, 100}},
                         Op::kWeight,
                         conformance::kAsMatrix,
                         must(HostBuffer::copy_of(scenario.parameters[0]))};
  const std::size_t with_copy = must(device.storage_bytes(request));
  request.reread = [&](std::int64_t first, std::int64_t rows) {
    reads.insert(reads.end(), {first, rows});
    return HostBuffer::copy_of(std::span(scenario.parameters[0]).subspan(first * 400, rows * 400));
  };
  const Tensor weight = must(device.allocate(request));
  EXPECT_EQ(device.memory_used(), with_copy - request.type.bytes());
  EXPECT_TRUE(reads.empty());
  EXPECT_TRUE(is_right(
      scenario, must(must(conformance::LoadedScenario::create(scenario, device, {&weight, 1})).run({}))));
  EXPECT_EQ(reads, (std::vector<std::int64_t>{192, 8}));  // The last band alone.
}

TEST_F(Zdnn, EveryInjectedFailureEndsInARightResultOrAClearError) {
  using namespace zdnn_model;
  constexpr std::uint32_t kUnknown = 0x00770123;
  const Scenario scenario = scaled_product(1, 1, 3);
  for (const char* function :
       {"zdnn_generate_transformed_desc", "zdnn_allochelper_ztensor", "zdnn_transform_ztensor",
        "zdnn_matmul_op", "zdnn_transform_origtensor", "zdnn_free_ztensor_buffer"}) {
    must(run_scenario(scenario, open("tiny")));
    const std::uint64_t calls = keel_model_count(function);
    EXPECT_GE(calls, 4U);
    for (const std::uint32_t status :
         {kAllocationFailure, kConvertFailure, kRangeViolation, kUnavailableFunction, kUnknown}) {
      for (std::uint64_t call = 1; call <= calls; ++call) {
        SCOPED_TRACE(::testing::Message()
                     << function << ", call " << call << ", status " << std::hex << status);
        const Device device = open("tiny");
        const CapturedLog log;
        keel_model_inject(function, call, status);
        const auto outcome = run_scenario(scenario, device);
        const bool is_range = status == kConvertFailure || status == kRangeViolation;
        if (outcome.ok()) {
          EXPECT_TRUE(is_right(scenario, *outcome));
          EXPECT_TRUE(is_range || log.text().find(function) != std::string::npos);
        } else {
          EXPECT_TRUE(fails_with(
              outcome, status == kAllocationFailure ? StatusCode::kOutOfMemory : StatusCode::kInternal,
              {function}));
        }
        EXPECT_TRUE(is_right(scenario, must(run_scenario(scenario, device))));
        EXPECT_EQ(device.memory_used() + keel_model_count("live") + keel_model_count("misuse"), 0U);
      }
    }
  }
}

TEST_F(Zdnn, AModelIsTransformedAtLoadAndATokenOnlyItsActivations) {
  constexpr std::uint64_t kMatrices = 2 * 7 + 1;
  for (const std::endian order : {std::endian::little, std::endian::big}) {
    const std::string path =
        generate_model({.architecture = "granite", .type = DType::kQ8_0}).write(folder / "model.gguf", order);
    keel_model_reset("z16");
    const Model model = open_on(path, "zdnn");
    Context context = must(Context::create(model, {.length = 32}));
    EXPECT_EQ(keel_model_count("matrices_transformed"), kMatrices);
    keel_model_reset("z16");
    for (const BatchItem& item : batch_of(some_tokens(10))) logits_of(context, {&item, 1});
    EXPECT_EQ(keel_model_count("zdnn_matmul_op"), 10 * kMatrices);
    EXPECT_LT(keel_model_count("zdnn_transform_ztensor"), 10 * kMatrices);  // Some share their input.
    EXPECT_EQ(keel_model_count("matrices_transformed") + keel_model_count("zdnn_allochelper_ztensor"), 0U);
  }
}

TEST_F(Zdnn, TheSpeedProbeStaysWithinAnyBudget) {
  for (int kibibytes = 200; kibibytes < 2000; kibibytes += 150) {
    const Device device = open("z16", "zdnn:memory=" + std::to_string(kibibytes) + "K");
    EXPECT_TRUE(is_ok(exec::probe_speed(device, DType::kF32))) << kibibytes;
  }
}

TEST_F(Zdnn, AnOverflowInAModelIsRecomputedFromItsFile) {
  ModelDraft draft = generate_model({.architecture = "granite", .type = DType::kF16});
  draft.fill("output_norm.weight", {64}, 1e12F);
  const std::string path = draft.write(folder / "model.gguf", std::endian::big);
  keel_model_reset("z17");
  const std::vector<float> expected = prompt_then_steps(open_on(path, "reference"));
  EXPECT_LT(normalized_error(prompt_then_steps(open_on(path, "zdnn")), expected), 1e-5);
  EXPECT_LT(normalized_error(prompt_then_steps(open_on(path, "zdnn,zdnn", {.split = SplitMode::kTensor})),
                             expected),
            1e-5);
}

}  // namespace
}  // namespace keel::test
