// Every architecture against transformers, past its window and its original context, wherever it can run.

#include "base/errors.h"
#include "models/model.h"
#include "models/open.h"
#include "recording.h"
#include "support/engine_helpers.h"
#include "support/paths.h"
#include "support/worker_process.h"

namespace keel::test {
namespace {

class TinyModel : public ::testing::TestWithParam<std::string> {
 protected:
  Arguments logits_command(const std::string& path, std::string_view flags) const {
    std::vector<std::string> tokens;
    for (const Token token : integers(model.expected["tokens"])) tokens.push_back(std::to_string(token));
    return words(fmt::format("logits -t 1 -ub 33 --tokens {} {}", join(tokens, ","), flags),
                 {"-m", path, "--out", out});
  }
  double error_of(const Outcome& outcome) const {
    if (outcome.status != 0) throw std::runtime_error(outcome.err);
    return logit_error(values_in(out), model.expected);
  }
  double error_with(std::string_view flags, const Launch& launch = {}) const {
    return error_of(keel(logits_command(model.folder.path(), flags), launch));
  }

  const RecordedModel model{GetParam()};
  const TempDir scratch;
  const std::string out = scratch / "logits.npy";
};

TEST_P(TinyModel, OnEachDeviceOfTheHost) {
  std::vector<std::string> devices = cpu_variants();
  devices.insert(devices.end(), {"reference", "hostile:seed=1:decline=30"});
  for (const std::string& device : devices) {
    const Model opened = open_on(model.folder.path(), device);
    EXPECT_LE(logit_error(opened, model.expected, 64), kMaxNmse) << device << ", as one batch";
    EXPECT_LE(logit_error(opened, model.expected, 1), kMaxNmse) << device << ", token by token";
  }
}

TEST_P(TinyModel, InEachSplitMode) {
  for (const SplitMode split : {SplitMode::kLayer, SplitMode::kTensor}) {
    const Model opened = open_on(model.folder.path(), "cpu:threads=1,reference,hostile:seed=2:decline=0",
                                 {.split = split, .shares = {2, 1, 1}});
    EXPECT_LE(logit_error(opened, model.expected, 13), kMaxNmse) << static_cast<int>(split);
  }
}

TEST_P(TinyModel, FromTheConvertedFile) {
  const std::string converted = scratch / "model.gguf";
  output_of(
      {"convert", "-m", model.folder.path(), "--type", "f32", "--byte-order", "big", "--out", converted});
  EXPECT_LE(error_of(keel(logits_command(converted, "--device cpu"))), kMaxNmse);
}

TEST_P(TinyModel, AQuantizedFileRoundsOnlyWhatIsMultipliedOrLookedUp) {
  const std::string converted = scratch / "model.gguf";
  output_of({"convert", "-m", model.folder.path(), "--type", "q8_0", "--out", converted});
  const models::Model opened = must(models::Model::create(must(models::open_model(converted))));
  const Graph graph = must(opened.graph({}));
  for (const formats::TensorInfo& tensor : opened.file().tensors()) {
    const auto node = std::ranges::find(graph.nodes(), tensor.name, &Node::name);
    const bool takes_floats = node == graph.nodes().end() ? tensor.name != "per_layer_token_embd.weight"
                                                          : node->type.dtype == DType::kF32;
    EXPECT_TRUE(!takes_floats || dtype_from_id(tensor.type_id) == DType::kF32) << tensor.name;
  }
  // Rounding may change the choice of an expert, but the first token has the fewest chances of that.
  const std::vector<Token> first = {integers(model.expected["tokens"]).front()};
  EXPECT_LE(
      normalized_error(logits_of(open_on(converted), first), logits_of(open_on(model.folder.path()), first)),
      0.01);
}

TEST_P(TinyModel, OnAWorker) {
  if (!has_workers()) GTEST_SKIP() << "built without gRPC";
  const WorkerProcess worker;
  EXPECT_LE(error_with("--rpc " + worker.address()), kMaxNmse);
}

TEST_P(TinyModel, OnOpenCl) {
  if (!contains(output_of({"devices"}), "opencl:0")) GTEST_SKIP() << "there is no OpenCL device";
  EXPECT_LE(error_with("--device opencl:0"), kMaxNmse);
}

TEST_P(TinyModel, OnVulkan) {
  if (!contains(output_of({"devices"}), "vulkan:0")) GTEST_SKIP() << "there is no Vulkan device";
  EXPECT_LE(error_with("--device vulkan:0"), kMaxNmse);
}

TEST_P(TinyModel, OnTheModelOfZdnn) {
  // DLFLOAT16 keeps 10 bits of each operand and result.
  EXPECT_LE(error_with("--device zdnn", {.environment = {{"LD_LIBRARY_PATH", build_path("tests/zdnn/1_1")}}}),
            1e-3);
}

TEST_P(TinyModel, OnTheStandInForCuda) {
  EXPECT_LE(
      error_with("--device cuda:0", {.environment = {{"LD_LIBRARY_PATH", build_path("tests/cuda/standin")}}}),
      kMaxNmse);
}

#ifdef KEEL_MPIRUN
TEST_P(TinyModel, OnThreeUnevenRanks) {
  Arguments job =
      words("--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader -n 3",
            {program_path()});
  std::ranges::copy(logits_command(model.folder.path(), "--device cpu -sm tensor -ts 3,1,2"),
                    std::back_inserter(job));
  const Launch mpirun{.program = KEEL_MPIRUN,
                      .environment = {{"ASAN_OPTIONS", "detect_leaks=0"}, {"HWLOC_PLUGINS_PATH", ""}}};
  EXPECT_LE(error_of(keel(job, mpirun)), kMaxNmse);
}
#endif

INSTANTIATE_TEST_SUITE_P(, TinyModel,
                         ::testing::Values("llama", "llama3", "granite", "gpt2", "mistral", "mixtral",
                                           "qwen2", "qwen3", "qwen3moe", "qwen3next", "qwen35", "qwen35moe",
                                           "qwen35_with_vision", "gemma3", "gemma3_with_vision", "phi3",
                                           "gpt_oss", "smollm3", "mistral3", "gemma4", "gemma4_moe", "qwen4",
                                           "qwen4_dense", "lfm2", "lfm2moe", "deepseek2", "glm4_flash",
                                           "glm4moe", "minimax_m2", "granitemoe", "granitehybrid",
                                           "granitehybrid_dense", "nemotron_h", "nemotron_h_moe"),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace keel::test
