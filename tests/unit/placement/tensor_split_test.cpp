// Whole models with every layer split, against one device.

#include <algorithm>
#include <numeric>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/backends/devices.h"
#include "os/affinity.h"
#include "runtime/plan_report.h"
#include "support/engine_helpers.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

std::string copies(const std::string& device, std::size_t count) {
  return join(std::vector(count, device), ",");
}

Model open_split(const std::string& path, const std::string& devices, std::vector<float> shares = {}) {
  return open_on(path, devices, {.threads = 1, .split = SplitMode::kTensor, .shares = std::move(shares)});
}

/// Neighbouring matrices differ in type, as in a Q4_K_M or Q5_K_M file.
ModelDraft mixed_k_quants(ModelSpec spec) {
  spec.type = DType::kQ4_K;
  ModelDraft draft = generate_model(spec);
  for (const auto& [type, first] : {std::pair{DType::kQ5_K, 1}, {DType::kQ6_K, 2}}) {
    spec.type = type;
    const ModelDraft other = generate_model(spec);
    for (std::size_t i = first; i < draft.tensors.size(); i += 3) draft.tensors[i] = other.tensors[i];
  }
  return draft;
}

class TensorSplit : public ::testing::TestWithParam<const char*> {
 protected:
  /// As for one device against the reference: F16 is multiplied as 16-bit integers, and blocks with bytes.
  static constexpr double kF16Tolerance = 1e-6;
  static constexpr double kBlockTolerance = 1e-3;

  static ModelSpec small_spec() {
    const bool is_granite = GetParam() == std::string("granite");
    return {.architecture = GetParam(),
            .type = DType::kF16,
            .hidden_size = 96,
            .ffn_size = 160,
            .heads = 6,
            .kv_heads = is_granite ? 3 : 2,
            .vocab_size = 259,
            .context_length = 70,
            .tied = !is_granite,
            .biases = is_granite};
  }

  void use(const ModelDraft& draft, double allowed) {
    draft.write(path);
    expected = prompt_then_steps(open_on(path, "cpu"));
    tolerance = allowed;
  }
  void expect_agreement(const std::string& devices, const std::vector<float>& shares = {}) const {
    const std::vector<float> actual = prompt_then_steps(open_split(path, devices, shares), 12);
    ASSERT_EQ(actual.size(), expected.size());
    EXPECT_LE(normalized_error(actual, expected), tolerance) << devices;
  }
  void expect_agreement_on_any_count() const {
    for (const std::size_t count : {2, 3, 5, 7}) {
      expect_agreement(copies("cpu", count));
      std::vector<float> shares(count);
      std::iota(shares.begin(), shares.end(), 1.0F);
      expect_agreement(copies("cpu", count - 1) + ",hostile:delay=10:seed=" + std::to_string(count), shares);
    }
  }

  const TempDir folder;
  const std::string path = folder / "model.gguf";
  std::vector<float> expected;
  double tolerance = 0;
};

TEST_P(TensorSplit, F16OnAnyCount) {
  use(generate_model(small_spec()), kF16Tolerance);
  expect_agreement_on_any_count();
  expect_agreement(copies("cpu", 17));
  expect_agreement("cpu,reference,cpu", {0, 1, 100});
}

TEST_P(TensorSplit, MixedKQuantsOnAnyCount) {
  if (kThreadSanitized) GTEST_SKIP() << "ThreadSanitizer would see the same threads for every type";
  ModelSpec spec = small_spec();
  spec.hidden_size = 512;
  spec.ffn_size = 768;
  spec.heads = 8;
  spec.kv_heads = 4;
  use(mixed_k_quants(spec), kBlockTolerance);
  expect_agreement_on_any_count();
}

TEST_P(TensorSplit, HostileWithManySeeds) {
  use(generate_model(small_spec()), kF16Tolerance);
  const int first = GetParam()[1] * 100;
  for (int seed = first; seed < first + (kSanitized ? 8 : 40); ++seed) {
    std::vector<std::string> devices;
    std::vector<float> shares;
    for (int rank = 0; rank < std::array{2, 3, 5, 7}[seed % 4]; ++rank) {
      devices.push_back((seed + rank) % 5 == 0 ? "cpu"
                                               : fmt::format("hostile:delay=10:decline={}:seed={}{}",
                                                             seed % 3 * 15, seed, rank));
      shares.push_back(static_cast<float>(1 + (seed / 4 + rank) % 3));
    }
    expect_agreement(join(devices, ","), shares);
  }
}

TEST_P(TensorSplit, WithOpenCl) {
  if (kThreadSanitized) GTEST_SKIP() << "ThreadSanitizer cannot see the ordering inside an OpenCL driver";
  if (const Result<Device> device = open_device("opencl"); !device.ok())
    GTEST_SKIP() << device.status().message();
  use(generate_model(small_spec()), kF16Tolerance);
  expect_agreement("opencl,cpu,hostile:seed=4", {2, 1, 1});
  expect_agreement("opencl,opencl");
}

TEST_P(TensorSplit, OfAHuggingFaceFolder) {
  const std::string folder_path = write_hf_model(folder / "hf", small_spec());
  EXPECT_LE(normalized_error(prompt_then_steps(open_split(folder_path, "cpu,cpu,cpu")),
                             prompt_then_steps(open_on(folder_path))),
            kF16Tolerance);
}

TEST_P(TensorSplit, RepeatsBitForBitWhateverThePassSize) {
  write_model(path, small_spec());
  const std::vector<float> first = prompt_then_steps(open_split(path, copies("cpu", 5)));
  for (const std::int32_t pass_tokens : {17, 1, 6})
    EXPECT_TRUE(
        same_bits(prompt_then_steps(open_split(path, copies("cpu:threads=2", 5)), pass_tokens), first));
}

TEST_P(TensorSplit, HasTwoAllReducesPerLayerAndOnePerEmbedding) {
  write_model(path, small_spec());
  const auto estimate = must(engine::report_plan(open_split(path, "cpu,cpu,cpu"), {})).estimate;
  ASSERT_TRUE(estimate);
  EXPECT_EQ(estimate->collectives[0].count, 2 * 2 + (GetParam() == std::string("gpt2") ? 2 : 1));
  EXPECT_EQ(estimate->collectives[1].count, 1);
}

INSTANTIATE_TEST_SUITE_P(EveryArchitecture, TensorSplit, ::testing::Values("llama", "granite", "gpt2"),
                         [](const auto& test) { return std::string(test.param); });

class TensorShares : public ::testing::Test {
 protected:
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", {.type = DType::kQ4_0,
                                                               .layers = 6,
                                                               .hidden_size = 256,
                                                               .ffn_size = 768,
                                                               .heads = 8,
                                                               .kv_heads = 4,
                                                               .vocab_size = 4001});
  const ContextOptions options{.length = 256, .pass_tokens = 4};
};

TEST_F(TensorShares, GiveEachDeviceLittleMoreThanItsPart) {
  const plan::Footprint whole = must(engine::report_plan(open_on(path), options)).devices[0].bytes;
  for (const std::vector<float>& shares :
       {std::vector<float>{1, 1}, {3, 1, 2}, std::vector<float>(5, 1), std::vector<float>(7, 1)}) {
    const engine::PlanReport report =
        must(engine::report_plan(open_split(path, copies("cpu", shares.size()), shares), options));
    std::uint64_t cache = 0;
    for (std::size_t i = 0; i < shares.size(); ++i) {
      const double part =
          static_cast<double>(whole.weights) * shares[i] / std::accumulate(shares.begin(), shares.end(), 0.0);
      EXPECT_LE(report.devices[i].bytes.weights, 1.15 * part) << i << " of " << shares.size();
      cache += report.devices[i].bytes.state;
    }
    // Ranks that outnumber the KV heads hold one each, or none.
    EXPECT_GE(cache, whole.state);
    EXPECT_LE(cache, whole.state * std::max<std::size_t>(shares.size(), 4) / 4);
  }
}

TEST_F(TensorShares, FollowMemoryAndHoldWhatWasPlanned) {
  const std::vector devices = {must(open_device("cpu:threads=1:memory=6M")),
                               must(open_device("cpu:threads=1:memory=2M"))};
  const Model model = must(open_on(path, devices, {.split = SplitMode::kTensor}));
  const engine::PlanReport report = must(engine::report_plan(model, options));
  ASSERT_TRUE(report.estimate);
  EXPECT_DOUBLE_EQ(report.estimate->ranks[0].share, 0.75);
  const Context context = must(Context::create(model, options));
  for (std::size_t i = 0; i < devices.size(); ++i)
    EXPECT_EQ(devices[i].memory_used(), report.devices[i].bytes.total());
  EXPECT_TRUE(fails_with(Context::create(open_split(path, "cpu:memory=6M,cpu:memory=2M", {1, 1}), options),
                         StatusCode::kOutOfMemory, {"cpu#2"}));
  EXPECT_TRUE(fails_with(open_on(path, devices, {.split = SplitMode::kTensor, .shares = {1, 1, 1}}),
                         StatusCode::kInvalidArgument, {"3 shares"}));
}

TEST_F(TensorShares, FollowFreeMemoryWhenADeviceIsBusy) {
  const std::vector devices = {must(open_device("cpu:threads=1:memory=8M")),
                               must(open_device("cpu:threads=1:memory=8M"))};
  const Tensor other_use = must(devices[1].allocate_workspace(6 << 20));
  EXPECT_TRUE(is_ok(Context::create(must(open_on(path, devices, {.split = SplitMode::kTensor})), options)));
}

TEST(TensorFailure, OfOneRankEndsTheDecodeAndTheNextOneWorks) {
  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf");
  const std::vector<BatchItem> batch = batch_of(some_tokens(3));
  const std::vector<float> expected =
      logits_of(open_split(path, "cpu,hostile:decline=0", {1, 1}), some_tokens(3));
  for (int command = 1; command <= 20; ++command) {
    const Model model =
        open_split(path, fmt::format("cpu,hostile:decline=0:fail_command={}", command), {1, 1});
    Context context = must(Context::create(model, {}));
    const Status failure = context.decode(batch);
    EXPECT_TRUE(failure.message().starts_with("hostile")) << command << ": " << failure.message();
    EXPECT_TRUE(same_bits(logits_of(context, batch), expected));
  }
}

TEST(TensorCores, ThatOneDeviceNamesAreLeftToIt) {
  const std::vector<CpuSet> cores = CpuSet::allowed().cores();
  if (cores.size() < 2) GTEST_SKIP() << "it takes two cores";
  const TempDir folder;
  const Model model = open_split(write_model(folder / "model.gguf"), "cpu,cpu:cpus=" + cores[0].to_string());
  CpuSet rest;
  for (const CpuSet& core : std::span(cores).subspan(1)) rest.add(core);
  EXPECT_EQ(model.info().devices[0].properties.back().second, rest.to_string());
}

TEST(TensorCores, AreSeparateForEachCpuDevice) {
  const std::vector<CpuSet> cores = CpuSet::allowed().cores();
  if (cores.size() < 2) GTEST_SKIP() << "it takes two cores";
  const TempDir folder;
  const Model model = open_on(write_model(folder / "model.gguf"), "cpu,cpu", {.split = SplitMode::kTensor});
  CpuSet common = CpuSet::allowed();
  for (const DeviceInfo& device : model.info().devices) {
    const std::map<std::string, std::string> properties(device.properties.begin(), device.properties.end());
    const CpuSet own = CpuSet::parse(properties.at("cpus")).value_or(CpuSet());
    EXPECT_EQ(own.cores().size(), cores.size() / 2);
    EXPECT_LE(std::stoul(properties.at("threads")), cores.size() / 2);
    common.intersect(own);
  }
  EXPECT_TRUE(common.empty());
  const std::string before = CpuSet::allowed().to_string();
  EXPECT_FALSE(prompt_then_steps(model).empty());
  EXPECT_EQ(CpuSet::allowed().to_string(), before);
}

}  // namespace
}  // namespace keel::test
