// The real program on the stand-in.

#include <fstream>

#include "support/cli_fixture.h"
#include "support/paths.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

class CudaProgram : public CliTest {
 protected:
  void SetUp() override {
    if (kThreadSanitized) GTEST_SKIP() << "ThreadSanitizer sees the same threads in the other tests";
  }

  static std::string standin_folder() { return build_path("tests/cuda/standin"); }
  static Launch on(const std::string& settings, const std::string& libraries = standin_folder()) {
    return {.environment = {
                {"LD_LIBRARY_PATH", libraries}, {"KEEL_STANDIN", settings}, {"CUDA_VISIBLE_DEVICES", "0"}}};
  }
  /// A folder in front of the stand-in's, in which a library cannot be loaded.
  std::string without(const std::string& library) const {
    std::ofstream(folder / library) << "damaged";
    return folder.path() + ":" + standin_folder();
  }
  Outcome plan_with_cache(const std::string& cache, const std::string& settings) const {
    Launch launch = on(settings);
    launch.environment.emplace_back("XDG_CACHE_HOME", folder / cache);
    return keel(on_model("plan"), launch);
  }
  static void expect_clean_check(std::string_view options, int cases) {
    const Outcome outcome = keel(words("check -o json " + std::string(options)), on(""));
    ASSERT_TRUE(exits_with(outcome, 0)) << outcome.out;
    const Json report = must(Json::parse(outcome.out, "the report"));
    EXPECT_GT(report["passed"].integer().value_or(0), cases);
    EXPECT_FALSE(contains(outcome.err, "misuse")) << outcome.err;
  }
};

TEST_F(CudaProgram, PassesTheCheck) {
  if (kSanitized) return expect_clean_check("--device cuda --peer cuda:1 --filter contract/", 100);
  expect_clean_check("--device cuda --peer cuda:1", 7000);
}

// Without `matmul_bits`, the check sees a single wrong bit of a weight.
TEST_F(CudaProgram, PassesTheStrictCheckOfProductsWithoutTensorCores) {
  if (kSanitized) GTEST_SKIP() << "the sanitizer sees nothing inside kernels";
  expect_clean_check("--device cuda:tensor_cores=0 --filter /exact", 300);
}

TEST_F(CudaProgram, NoOpOfAModelFallsBack) {
  const Outcome outcome = keel(on_model("check --device CUDA0"), on(""));
  EXPECT_TRUE(exits_with(outcome, 0));
  EXPECT_TRUE(contains(outcome.out, "No op falls back")) << outcome.out;
}

TEST_F(CudaProgram, DevicesSaysWhatIsMissing) {
  for (const auto& [launch, reason] :
       {std::pair{on("", without("libcuda.so.1")), "there is no NVIDIA driver"},
        {on("driver=11080"), "driver is too old: it is for CUDA 11.8"},
        {on("cards=0"), "there is no NVIDIA card"},
        {on("capability=70"), "it is sm_70, and sm_75 is needed"}}) {
    const Outcome outcome = keel({"devices"}, launch);
    EXPECT_TRUE(exits_with(outcome, 0));
    EXPECT_TRUE(contains(outcome.out, reason)) << outcome.out;
    EXPECT_TRUE(exits_with(keel(on_model("run -p a -n 1"), launch), 0));
    EXPECT_TRUE(contains(keel(on_model("run -p a -n 1 --device cuda"), launch).err, reason));
  }
}

TEST_F(CudaProgram, ACardIsChosenOnlyIfItsSelfTestPasses) {
  EXPECT_TRUE(contains(plan_with_cache("sound", "cards=1").out, "cuda:0"));
  for (const std::string kernel : {"matvec_Q4_0", "matvec_Q6_K", "small_batch_Q4_K", "keel_batch_Q8_0",
                                   "expand_F16", "round_uses", "rotate_store", "tiled", "split"}) {
    const Outcome outcome = plan_with_cache(kernel, "cards=1 broken_kernel=" + kernel);
    EXPECT_TRUE(exits_with(outcome, 0, {"cuda:0 is used only if it is named", "Its self-test failed"}))
        << kernel;
    EXPECT_FALSE(contains(outcome.out, "cuda")) << kernel;
  }
  EXPECT_TRUE(contains(keel(on_model("plan --device cuda"), on("broken_kernel=tiled")).out, "cuda:0"));
}

TEST_F(CudaProgram, AVerdictIsKeptUntilTheCardOrItsDriverChanges) {
  EXPECT_TRUE(contains(plan_with_cache("kept", "cards=1").out, "cuda:0"));
  EXPECT_TRUE(contains(plan_with_cache("kept", "cards=1 broken_kernel=tiled").out, "cuda:0"));
  for (const std::string change : {"driver=13010", "capability=80"}) {
    EXPECT_TRUE(exits_with(plan_with_cache("kept", "cards=1 broken_kernel=tiled " + change), 0,
                           {"differs from the CPU's"}));
    EXPECT_TRUE(exits_with(plan_with_cache("kept", "cards=1 " + change), 0,
                           {"differs from the CPU's", "to test it again"}));
  }
}

TEST_F(CudaProgram, TheDriverAloneIsEnough) {
  without("libcublas.so." KEEL_CUDA_MAJOR);
  const Outcome outcome =
      keel(on_model("run -p abcdefghijklmnopqrstuvwxyz0123456789 -n 2 --device cuda:0,cuda:1 -sm tensor"),
           on("", without("libnccl.so.2")));
  EXPECT_TRUE(exits_with(outcome, 0, {"there is no cuBLAS", "sums go through the host"}));
}

TEST_F(CudaProgram, ThePackForABareMachineRunsFromItsOwnFolder) {
  if (kSanitized) GTEST_SKIP() << "a build with sanitizers is never packed";
  const std::string pack = folder / "pack";
  ASSERT_TRUE(
      exits_with(keel({"--pack", pack, build_path("")}, {.program = source_path("scripts/check-cuda")}), 0));
  Launch launch = on("cards=1");
  launch.program = pack + "/check-cuda";
  const Outcome outcome = keel(words("--model " + model + " --prompt 12 --tokens 3 speed"), launch);
  EXPECT_TRUE(exits_with(outcome, 0));
  EXPECT_TRUE(contains(outcome.out, "% of the card's 16 GB/s")) << outcome.out;
  const Outcome models = keel({"models"}, launch);
  EXPECT_TRUE(exits_with(models, 0)) << models.out;
  EXPECT_TRUE(contains(models.out, "shared_kv")) << models.out;
  launch.environment[1].second = "cards=0";
  EXPECT_TRUE(exits_with(keel({}, launch), 1, {"there is no NVIDIA card"}));
}

}  // namespace
}  // namespace keel::test
