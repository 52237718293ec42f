// The s390x program under qemu, against this machine's.

#include <csignal>
#include <cstdlib>

#include "emulated/zdnn/profiles.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class S390x : public CliTest {
 protected:
  void SetUp() override {
    if (std::getenv("KEEL_S390X_BUILD") == nullptr)
      GTEST_SKIP() << "it takes g++-s390x-linux-gnu, qemu-user and the libraries that the scripts fetch";
  }

  static std::string build() { return std::getenv("KEEL_S390X_BUILD"); }

  /// Through a script. Left to hand out ever new addresses, qemu keeps a record of each, which looks like a
  /// leak.
  Launch emulated(Launch launch = {}) const {
    launch.environment.emplace_back("QEMU_RESERVED_VA", "4G");
    launch.program =
        folder.write("keel", std::string("#!/bin/sh\nexec '") + std::getenv("KEEL_QEMU_S390X") + "' -L '" +
                                 std::getenv("KEEL_S390X_SYSTEM") + "' '" + build() + "/bin/keel' \"$@\"\n");
    std::filesystem::permissions(launch.program, std::filesystem::perms::owner_all);
    return launch;
  }

  std::vector<float> emulated_logits(const std::string& options, const Arguments& more = {}) const {
    Arguments arguments = on_model("logits " + options, more);
    arguments.insert(arguments.end(), {"--out", folder / "emulated.npy"});
    EXPECT_TRUE(exits_with(keel(arguments, emulated()), 0));
    return values_in(folder / "emulated.npy");
  }

  static double error_of(const std::vector<float>& actual, const std::vector<float>& expected) {
    EXPECT_EQ(actual.size(), expected.size());
    double error = 0;
    double power = 0;
    for (std::size_t i = 0; i < expected.size(); ++i) {
      error += (actual.at(i) - expected[i]) * (actual[i] - expected[i]);
      power += expected[i] * expected[i];
    }
    return error / power;
  }

  static void expect_pass(const Outcome& outcome, int least) {
    ASSERT_TRUE(exits_with(outcome, 0)) << outcome.out;
    EXPECT_GT(must(Json::parse(outcome.out, "the report"))["passed"].integer().value_or(0), least);
  }
};

TEST_F(S390x, TheVectorKernelsAreChosenAtRunTime) {
  EXPECT_TRUE(contains(keel({"devices"}, emulated()).out, "isa=vxe"));
  const Launch z13 = emulated({.environment = {{"QEMU_CPU", "qemu,vxeh=off,vxeh2=off"}}});
  EXPECT_TRUE(contains(keel({"devices"}, z13).out, "isa=portable"));
  EXPECT_TRUE(exits_with(keel(on_model("run -p x -n 4"), z13), 0));
}

TEST_F(S390x, TheVectorKernelsPassTheCheck) {
  expect_pass(keel(words("check --quick --device cpu:isa=vxe:threads=1 -o json"), emulated()), 3000);
}

TEST_F(S390x, WorkersAndClientsOfEitherByteOrderMix) {
  if (!has_workers()) GTEST_SKIP() << "built without gRPC";
  write_model(model, {.type = DType::kQ5_1});
  const std::string options = "-p some_text -ub 4 ";
  const WorkerProcess big("--device cpu -t 1", {}, emulated());
  EXPECT_EQ(logits(options + "--rpc", {big.address()}), emulated_logits(options + "--device cpu"));
  const WorkerProcess little;
  EXPECT_EQ(emulated_logits(options + "--rpc", {little.address()}), logits(options + "--device cpu"));
  expect_pass(keel(words("check --device rpc:0 --filter contract/storage -o json --rpc", {big.address()})),
              150);
}

class S390xType : public S390x, public ::testing::WithParamInterface<DTypeInfo> {};

TEST_P(S390xType, GivesThisMachinesLogitsAndTextFromFilesOfEitherByteOrder) {
  draft = generate_model({.architecture = "granite",
                          .type = GetParam().dtype,
                          .layers = 1,
                          .hidden_size = 256,
                          .ffn_size = 256,
                          .tied = false});
  draft.write(model);
  const std::string portable = "--device cpu:isa=portable:threads=1 -p ABCDE -ub 4";
  const std::string vxe = "--device cpu:isa=vxe:threads=1 -p ABCDE -ub 4";
  const std::string generate = "run -n 6 --temp 0 --ignore-eos ";
  const std::vector<float> expected = logits(portable);
  const std::string text = output_of(on_model(generate + portable));
  EXPECT_EQ(emulated_logits(portable), expected);
  const std::vector<float> from_little = emulated_logits(vxe);
  EXPECT_LT(error_of(from_little, expected), 1e-4);  // Only its multiply-adds are fused.
  EXPECT_EQ(keel(on_model(generate + vxe), emulated()).out, text);
  draft.write(model, std::endian::big);
  EXPECT_EQ(emulated_logits(vxe), from_little);
  EXPECT_EQ(keel(on_model(generate + portable), emulated()).out, text);
}

std::vector<DTypeInfo> weight_types() {
  std::vector<DTypeInfo> types(all_dtypes().begin(), all_dtypes().end());
  std::erase_if(
      types, [](const DTypeInfo& type) { return type.dtype == DType::kI32 || type.dtype == DType::kF8_B64; });
  return types;
}

INSTANTIATE_TEST_SUITE_P(All, S390xType, ::testing::ValuesIn(weight_types()),
                         [](const auto& type) { return std::string(type.param.name); });

class S390xZdnn : public S390x, public ::testing::WithParamInterface<const char*> {};

// A whole check takes over a minute, so by default the other profiles get the cases of F16 and BF16.
TEST_P(S390xZdnn, PassesTheCheck) {
  const bool whole = GetParam() == std::string_view("tiny") || std::getenv("KEEL_WHOLE_CHECKS") != nullptr;
  const Outcome outcome =
      keel(words("check --quick --device zdnn -o json", whole ? Arguments() : words("--filter F16/")),
           emulated(on_zdnn_model(build() + "/tests/zdnn", GetParam())));
  expect_pass(outcome, whole ? 1300 : 150);
  EXPECT_FALSE(contains(outcome.err, "misuse:")) << outcome.err;
}

TEST_P(S390xZdnn, LeavesNoOrdinaryProductToTheCpu) {
  const Outcome outcome = keel(words("check --quick --device zdnn -o json --filter F16/9x5x769"),
                               emulated(on_zdnn_model(build() + "/tests/zdnn", GetParam())));
  expect_pass(outcome, 3);
  EXPECT_FALSE(contains(outcome.err, "the CPU multiplies")) << outcome.err;
}

INSTANTIATE_TEST_SUITE_P(All, S390xZdnn, kAccelerators, [](const auto& profile) { return profile.param; });

}  // namespace
}  // namespace keel::test
