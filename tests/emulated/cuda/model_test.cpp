// Whole models, on one card and on several.

#include <cuda.h>
#include <nccl.h>

#include <algorithm>

#include "fixture.h"
#include "support/sanitizers.h"

namespace keel::test {
namespace {

class CudaModel : public OnStandIn {
 protected:
  void use(const ModelSpec& spec, double allowed) {
    write_model(path, spec);
    expected = prompt_then_steps(open_on(path, "reference"));
    tolerance = allowed;
  }
  void expect_agreement(std::string_view devices, const ModelOptions& options = {}) const {
    const std::vector<float> actual = prompt_then_steps(open_on(path, devices, options));
    ASSERT_EQ(actual.size(), expected.size());
    EXPECT_LE(normalized_error(actual, expected), tolerance) << devices;
  }

  /// Prompts round x to F16, which the CPU's 16-bit integers do a little better.
  static constexpr double kF16Error = 4e-6;
  static ModelSpec small() { return {.type = DType::kF16, .vocab_size = 259}; }

  const std::string path = folder / "model.gguf";
  const ModelOptions by_layer{.shares = {1, 1}};
  const ModelOptions by_tensor{.split = SplitMode::kTensor};
  std::vector<float> expected;
  double tolerance = 0;
};

TEST_F(CudaModel, EveryArchitectureMatchesTheReference) {
  if (kThreadSanitized) GTEST_SKIP() << "the sanitizer sees nothing inside kernels";
  for (const auto& [spec, allowed] :
       {std::pair{ModelSpec{.type = DType::kQ4_K, .hidden_size = 256, .ffn_size = 256}, kBlockError},
        {{.architecture = "granite", .type = DType::kQ8_0, .tied = false, .biases = true}, kBlockError},
        {{.architecture = "gpt2", .type = DType::kF16}, kF16Error}}) {
    SCOPED_TRACE(spec.architecture);
    use(spec, allowed);
    expect_agreement("cuda");
    const Model model = open_on(path, "cuda");
    const std::vector<Token> tokens = some_tokens(50);
    EXPECT_LE(normalized_error(logits_of(model, tokens), logits_of(open_on(path, "reference"), tokens)),
              allowed);
  }
}

TEST_F(CudaModel, CopiesASequence) {
  EXPECT_TRUE(copies_sequences(open_on(write_model(path, small()), "cuda")));
}

TEST_F(CudaModel, DecodingReplaysOneGraphOfSevenKernelsForEachLayer) {
  std::array<std::int64_t, 2> kernels{};
  for (const int layers : {2, 3}) {
    standin::reset();
    const Model model = open_on(write_model(path, {.type = DType::kQ8_0, .layers = layers}), "cuda");
    Context context = must(Context::create(model, {.length = 20}));
    const std::int64_t for_loading = standin::calls_of("cuLaunchKernel");
    const BatchItem next{1, 0, true};
    must(context.decode({&next, 1}));
    const std::int64_t made = standin::calls_of("cuMemAlloc") + standin::calls_of("cuMemHostAlloc");
    for (int token = 0; token < 5; ++token) must(context.decode({&next, 1}));
    EXPECT_EQ(standin::calls_of("cuGraphInstantiate"), 1);
    EXPECT_EQ(standin::calls_of("cuGraphLaunch"), 6);
    EXPECT_EQ(standin::calls_of("cuMemAlloc") + standin::calls_of("cuMemHostAlloc"), made);
    kernels.at(layers - 2) = standin::calls_of("cuLaunchKernel") - for_loading;
  }
  EXPECT_EQ(kernels[1] - kernels[0], 7);
}

TEST_F(CudaModel, EachPassOfUpTo64TokensIsAGraphThatExpandsNothing) {
  const Model model =
      open_on(write_model(path, {.type = DType::kQ8_0, .layers = 1, .context_length = 1024}), "cuda");
  Context context = must(Context::create(model, {.length = 1024}));
  std::int64_t passes = 0;
  for (int round = 0; round < 7; ++round) {
    for (const int tokens : {1, 2, 9, 64}) {
      std::vector<BatchItem> batch(tokens, {1, 0, false});
      batch.back() = {1, 0, true};
      must(context.decode(batch));
      EXPECT_EQ(standin::calls_of("cuGraphLaunch"), ++passes);
    }
  }
  // The sequence has grown from one page to three, and no graph was captured again.
  EXPECT_EQ(standin::calls_of("cuGraphInstantiate"), 4);
  EXPECT_EQ(standin::calls_of("cublasGemmEx"), 0);
}

TEST_F(CudaModel, ALongPromptBorrowsTheCardForTheExpertsInRam) {
  ModelSpec spec = spec_of_kind("latent");  // A token uses 2 of its 8 experts.
  spec.type = DType::kQ8_0;
  spec.layers = 4;  // The first is dense, and the last has only one row.
  write_model(path, spec);
  const auto run = [&](const ModelOptions& options, std::size_t tokens) {
    const Model model = open_on(path, "cuda,cpu", options);
    Context context = must(Context::create(model, {.length = 128}));
    standin::start_counting();
    std::vector<BatchItem> batch = batch_of(some_tokens(tokens));
    for (BatchItem& item : std::span(batch).first(tokens - 1)) item = {item.token, 0, false};
    std::vector<float> logits = logits_of(context, batch);
    const auto layers =
        std::ranges::count(standin::stop_counting(), "keel_group_uses", &standin::LaunchCount::kernel);
    return std::pair(layers, std::move(logits));
  };
  const auto [all_layers, wanted] = run({.shares = {1, 0}, .cpu_expert_layers = 0}, 128);
  ASSERT_EQ(all_layers, 2);
  ModelOptions options{.shares = {1, 0}, .cpu_expert_layers = 4};
  const auto [borrowed_layers, actual] = run(options, 128);
  EXPECT_EQ(borrowed_layers, all_layers);
  EXPECT_LE(normalized_error(actual, wanted), kBlockError);
  EXPECT_EQ(run(options, 127).first, 0);
  options.borrow_experts = false;
  EXPECT_EQ(run(options, 128).first, 0);
}

TEST_F(CudaModel, OnlyTheExpertsLeaveTheCard) {
  write_model(path, spec_of_kind("latent"));
  const Model model = open_on(path, "cuda,cpu", {.shares = {1, 0}, .cpu_expert_layers = 2});
  const auto launches = [](const Model& each) {
    standin::start_counting();
    logits_of(each, some_tokens(1));
    return std::ranges::count(standin::stop_counting(), "keel_matvec_F32", &standin::LaunchCount::kernel);
  };
  // The one layer with experts has two launches for them. The matrices of MLA's heads have the same rank, and
  // stay.
  EXPECT_EQ(launches(model), launches(open_on(path, "cuda")) - 2);
}

TEST_F(CudaModel, GraphsChangeNoBit) {
  write_model(path, small());
  const std::vector<float> direct = prompt_then_steps(open_on(path, "cuda:graphs=0"));
  EXPECT_EQ(standin::calls_of("cuGraph"), 0);
  EXPECT_TRUE(same_bits(prompt_then_steps(open_on(path, "cuda")), direct));
  const CapturedLog log;
  standin::fail_call("cuStreamEndCapture", 1, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
  EXPECT_TRUE(same_bits(prompt_then_steps(open_on(path, "cuda")), direct));
  EXPECT_NE(log.text().find("cannot capture a graph"), std::string::npos);
}

TEST_F(CudaModel, LayersCrossByPeerCopiesWhereAllowed) {
  use(small(), kF16Error);
  expect_agreement("cuda:0,cuda:1", by_layer);
  EXPECT_GE(standin::calls_of("cuMemcpyPeerAsync"), 5);
  standin::reset();
  expect_agreement("cuda:0,cuda:1:peers=0", by_layer);
  expect_agreement("cuda:0,cpu", by_layer);
  EXPECT_EQ(standin::calls_of("cuMemcpyPeerAsync"), 0);
  standin::reset({.peers = 0});
  expect_agreement("cuda:0,cuda:1", by_layer);
  EXPECT_EQ(standin::calls_of("cuMemcpyPeerAsync"), 0);
}

TEST_F(CudaModel, ATensorSplitSumsOnNcclWhenEveryRankHasItsOwnCard) {
  use(small(), kF16Error);
  expect_agreement("cuda:0,cuda:1", by_tensor);
  constexpr int kPasses = 5;
  constexpr int kRehearsals = 2;
  EXPECT_EQ(standin::calls_of("ncclGroupEnd"), kRehearsals + kPasses * 2 * small().layers);
  standin::reset({.cards = 3});
  expect_agreement("cuda:2,cuda:0,cuda:1", {.split = SplitMode::kTensor, .shares = {3, 1, 2}});
  EXPECT_GT(standin::calls_of("ncclGroupEnd"), 0);
  standin::reset();
  for (const char* devices : {"cuda:0,cuda:1:nccl=0", "cuda:0,cpu", "cuda:0,cuda:0"})
    expect_agreement(devices, by_tensor);
  EXPECT_EQ(standin::calls_of("nccl"), 0);
}

TEST_F(CudaModel, TheHostStaysOnlyAFewSumsAheadOfTheCards) {
  const Model model =
      open_on(write_model(path, {.type = DType::kF16, .layers = 12}), "cuda:0,cuda:1", by_tensor);
  logits_of(model, some_tokens(1));
  // A stream may hold 8 commands, of which every second is a run of up to 4 operations.
  EXPECT_LE(standin::longest_backlog(), 20);
}

TEST_F(CudaModel, SumsGoThroughTheHostIfNcclCannotStart) {
  use(small(), kF16Error);
  const CapturedLog log;
  for (const char* function : {"ncclCommInitAll", "ncclGroupEnd"}) {
    standin::fail_call(function, 1, ncclSystemError);
    expect_agreement("cuda:0,cuda:1", by_tensor);
  }
  EXPECT_NE(log.text().find("NCCL cannot start: unhandled system error"), std::string::npos) << log.text();
}

TEST_F(CudaModel, ACardThatIsLostAtAnyPointEndsTheRunOnEveryCard) {
  write_model(path, {.type = DType::kF16, .layers = 1, .vocab_size = 259});
  const BatchItem next{1, 0, true};
  for (const int card : {0, 1}) {
    Status outcome(StatusCode::kInternal, "not run");
    int operations = 0;
    for (; !outcome.ok(); ++operations) {
      standin::reset();
      const Model model = open_on(path, "cuda:0,cuda:1", {.split = SplitMode::kTensor, .recover = false});
      Context context = must(Context::create(model, {.length = 4}));
      standin::lose_card(card, operations);
      outcome = context.decode({&next, 1});
      ASSERT_TRUE(outcome.ok() || fails_with(outcome, StatusCode::kUnavailable, {"ILLEGAL_ADDRESS"}))
          << outcome.message();
      ASSERT_EQ(standin::misuses(), "") << operations;
    }
    EXPECT_GT(operations, 10);
  }
}

TEST_F(CudaModel, AModelCarriesOnWithoutALostCard) {
  write_model(path, small());
  const std::vector<BatchItem> batch = batch_of(some_tokens(4));
  const std::vector<float> wanted = logits_of(open_on(path, "reference"), some_tokens(4));
  const CapturedLog log;
  const Model model = open_on(path, "cuda:0,cuda:1", {.shares = {1, 1}, .reconnect_seconds = 0});
  Context context = must(Context::create(model, {.length = 4}));
  logits_of(context, std::span(batch).first(3));
  standin::lose_card(1, 1);
  EXPECT_LE(normalized_error(logits_of(context, std::span(batch).last(1)), std::span(wanted).last(259)),
            kF16Error);
  EXPECT_NE(log.text().find("carrying on without cuda:1"), std::string::npos) << log.text();
}

}  // namespace
}  // namespace keel::test
