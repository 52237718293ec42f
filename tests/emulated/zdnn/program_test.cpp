// The real program on the software model.

#include <algorithm>
#include <cmath>
#include <csignal>

#include "profiles.h"
#include "support/paths.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

constexpr std::string_view kCleanEnd = "zdnn model: live=0 misuse=0 repeats=0 matrices_transformed=";

class ZdnnProfile : public ::testing::TestWithParam<const char*> {};

TEST_P(ZdnnProfile, PassesTheCheck) {
  const Outcome outcome =
      keel(words("check --quick --device zdnn -o json"), on_zdnn_model(build_path("tests/zdnn"), GetParam()));
  ASSERT_TRUE(exits_with(outcome, 0)) << outcome.out;
  EXPECT_GT(must(Json::parse(outcome.out, "the report"))["passed"].integer().value_or(0), 1300);
  EXPECT_FALSE(contains(outcome.err, "misuse:")) << outcome.err;
}

TEST_P(ZdnnProfile, LeavesNoOrdinaryProductToTheCpu) {
  const Outcome outcome =
      keel(words("check --device zdnn --filter /exact"), on_zdnn_model(build_path("tests/zdnn"), GetParam()));
  EXPECT_TRUE(exits_with(outcome, 0));
  EXPECT_FALSE(contains(outcome.err, "the CPU multiplies")) << outcome.err;
}

INSTANTIATE_TEST_SUITE_P(All, ZdnnProfile, kAccelerators, [](const auto& profile) { return profile.param; });

class ZdnnProgram : public CliTest {
 protected:
  static Launch on(const char* profile) { return on_zdnn_model(build_path("tests/zdnn"), profile); }
  static std::string clean_end(int matrices) {
    return std::string(kCleanEnd) + std::to_string(matrices) + " ";
  }
};

TEST_F(ZdnnProgram, DevicesSaysWhatIsMissing) {
  EXPECT_TRUE(contains(output_of({"devices"}), "libzdnn is missing"));
  EXPECT_TRUE(contains(keel({"devices"}, on("absent")).out, "no accelerator"));
  EXPECT_TRUE(contains(keel({"devices"}, on("lib_1_0")).out, "32768x32768"));
  EXPECT_TRUE(contains(keel({"devices"}, on("z17")).out, "1048576x2097152"));
}

TEST_F(ZdnnProgram, ThePlanCopiesNothingBetweenItAndTheCpu) {
  const Outcome outcome = keel(on_model("plan --device zdnn -o csv"), on("z16"));
  EXPECT_TRUE(contains(outcome.out, "\"fallback\",")) << outcome.out;
  EXPECT_FALSE(contains(outcome.out, "\"transfer\",")) << outcome.out;
}

TEST_F(ZdnnProgram, AModelPassesTheCheck) {
  EXPECT_TRUE(exits_with(keel(on_model("check --device zdnn"), on("tiny")), 0));
}

TEST_F(ZdnnProgram, TenModelsInARowLeaveNothing) {
  Arguments bench = words("bench --device zdnn -p 8 -n 4 -r 1");
  for (std::uint64_t seed = 0; seed < 10; ++seed) {
    const DType type = std::array{DType::kF32, DType::kF16, DType::kBF16, DType::kQ4_0}[seed % 4];
    bench.insert(bench.end(), {"-m", write_model(folder / (std::to_string(seed) + ".gguf"),
                                                 {.architecture = "granite", .type = type, .seed = seed})});
  }
  EXPECT_TRUE(exits_with(keel(bench, on("z16")), 0, {clean_end(10 * 15)}));
}

/// Each step's logits are within 1/64 of its largest one.
class ZdnnDecoding : public ZdnnProgram, public ::testing::WithParamInterface<DType> {
 protected:
  static constexpr std::size_t kSteps = 200;

  ZdnnDecoding() {
    write_model(model, {.architecture = "granite", .type = GetParam(), .hidden_size = 128, .ffn_size = 224});
    for (std::size_t i = 0; i < kSteps; ++i) text += static_cast<char>('A' + i * i % 23);
    expected = logits("--device reference -ub 1 -p " + text);
  }

  /// Returns what the program logged.
  std::string expect_agreement(const std::string& where, const Launch& launch) const {
    const Outcome outcome =
        keel(on_model("logits -ub 1 -p " + text + " " + where, {"--out", folder / "logits.npy"}), launch);
    EXPECT_TRUE(exits_with(outcome, 0));
    const std::vector<float> actual = values_in(folder / "logits.npy");
    EXPECT_EQ(actual.size(), kSteps * kVocabulary);
    for (std::size_t step = 0; step < kSteps; ++step) {
      float largest = 0;
      for (std::size_t i = 0; i < kVocabulary; ++i)
        largest = std::max(largest, std::abs(expected.at(step * kVocabulary + i)));
      std::size_t off = 0;
      for (std::size_t i = step * kVocabulary; i < (step + 1) * kVocabulary; ++i)
        off += std::abs(actual.at(i) - expected[i]) <= largest / 64 ? 0 : 1;
      EXPECT_EQ(off, 0U) << where << ", step " << step;
    }
    return outcome.err;
  }

  std::string text;
  std::vector<float> expected;
};

TEST_P(ZdnnDecoding, Alone) {
  const std::string log = expect_agreement("--device zdnn", on("z16"));
  EXPECT_TRUE(contains(log, clean_end(15) + "zdnn_matmul_op=3000")) << log;
  EXPECT_TRUE(contains(expect_agreement("--device zdnn", on("tiny")), kCleanEnd));
}

TEST_P(ZdnnDecoding, BehindAWorker) {
  if (!has_workers()) GTEST_SKIP() << "built without gRPC";
  WorkerProcess worker("--device zdnn", {}, on("z17"));
  expect_agreement("--rpc " + worker.address(), {});
  worker.send(SIGTERM);
  EXPECT_TRUE(exits_with(worker.wait(), 0, {clean_end(15) + "zdnn_matmul_op=3000"}));
}

TEST_P(ZdnnDecoding, InATensorSplit) {
  const std::string log = expect_agreement("-sm tensor --device zdnn,zdnn", on("lib_1_0"));
  EXPECT_TRUE(contains(log, clean_end(30) + "zdnn_matmul_op=6000")) << log;
  EXPECT_TRUE(contains(expect_agreement("-sm tensor --device zdnn,cpu,zdnn -t 1", on("tiny")), kCleanEnd));
}

INSTANTIATE_TEST_SUITE_P(All, ZdnnDecoding, ::testing::Values(DType::kF32, DType::kF16, DType::kBF16),
                         [](const auto& type) { return std::string(keel::info(type.param).name); });

}  // namespace
}  // namespace keel::test
