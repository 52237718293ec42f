// How requests share the slots, the pool and the time.

#include <thread>

#include "generator_helpers.h"
#include "scheduler/prefill_pacer.h"

namespace keel::test {
namespace {

class Sharing : public ::testing::Test {
 protected:
  /// A token takes 256 bytes of the cache, so a page takes 64 KiB.
  const TempDir folder;
  const std::string path =
      write_model(folder / "model.gguf",
                  {.heads = 2, .kv_heads = 1, .head_size = 32, .context_length = 1 << 20, .tied = false});
  const Model model = open_on(path);
};

TEST_F(Sharing, OneRequestMayHaveThePoolThatTheSlotsShare) {
  const Model small = open_on(path, "cpu:memory=12M");
  EXPECT_FALSE(Context::create(small, {.length = 32768, .sequences = 4}).ok());
  const GeneratorStatistics sizes =
      must(Generator::create(small, {.length = 32768, .sequences = 4})).statistics();
  EXPECT_EQ(sizes.length, 32768);
  EXPECT_EQ(sizes.cache_capacity_bytes, 8U << 20);
  EXPECT_EQ(sizes.cache_used_bytes, 0U);
}

TEST_F(Sharing, TheDefaultsLeaveRoom) {
  const CapturedLog log;
  const Model small = open_on(path, "cpu:memory=64M");
  const auto capacity = [&](const ContextOptions& options) {
    return must(Generator::create(small, options)).statistics().cache_capacity_bytes;
  };
  EXPECT_LE(capacity({.sequences = 4}), 48U << 20);
  EXPECT_GE(capacity({.sequences = 4}), 36U << 20);
  EXPECT_LE(capacity({.length = 4096, .sequences = 4, .cache_bytes = UINT64_MAX}), 32U << 20);
  EXPECT_GE(capacity({.length = 4096, .sequences = 4, .cache_bytes = UINT64_MAX}), 24U << 20);
}

TEST_F(Sharing, PreemptedRequestsGoOnWithTheSameText) {
  std::vector<GenerationRequest> requests;
  for (const unsigned seed : {1, 2, 3, 4})
    requests.push_back(probing_request(some_tokens(240, 256, seed), 300, seed));
  Result<Generator> generator = Status(StatusCode::kOutOfMemory, {});
  for (int kibibytes = 512; !generator.ok(); kibibytes += 32) {
    generator = Generator::create(open_on(path, "cpu:memory=" + std::to_string(kibibytes) + "K"),
                                  {.length = 1024, .sequences = 4, .pass_tokens = 32});
  }
  const std::vector<Answer> answers = answers_to(*generator, requests);
  EXPECT_GT(generator->statistics().preemptions, 0U);
  Generator alone = must(Generator::create(model, {.length = 1024}));
  for (std::size_t i = 0; i < requests.size(); ++i)
    EXPECT_TRUE(answers[i] == answer_to(alone, requests[i])) << i;
}

TEST_F(Sharing, ManyAnswersDoNotLockAnotherClientOut) {
  for (const std::int32_t sequences : {1, 4}) {
    Generator generator = must(Generator::create(model, {.length = 256, .sequences = sequences}));
    Stream many = must(generator.submit(std::vector(40, probing_request(some_tokens(10), 100))));
    must(many.next());
    const std::uint64_t before = generator.statistics().computed_tokens;
    EXPECT_EQ(answer_to(generator, probing_request(some_tokens(5, 256, 2), 5)).tokens.size(), 5U);
    // With one slot, it waits for the answer that is running and for the one whose turn it is.
    EXPECT_LT(generator.statistics().computed_tokens - before, sequences == 1 ? 230U : 100U);
    std::size_t tokens = 0;
    while (!many.is_over()) tokens += must(many.next()).size();
    EXPECT_EQ(tokens, 40 * 100 - 1 - (sequences == 1 ? 0U : 3U));
  }
}

TEST_F(Sharing, ManyAnswersGiveUpPagesForAnotherClient) {
  Result<Generator> generator = Status(StatusCode::kOutOfMemory, {});
  for (int kibibytes = 512; !generator.ok(); kibibytes += 32) {
    generator = Generator::create(open_on(path, "cpu:memory=" + std::to_string(kibibytes) + "K"),
                                  {.length = 1024, .sequences = 4, .pass_tokens = 32});
  }
  Stream many = must(generator->submit(std::vector(4, probing_request(some_tokens(10), 1000))));
  while (generator->statistics().preemptions == 0) must(many.next());
  const std::uint64_t before = generator->statistics().computed_tokens;
  EXPECT_EQ(answer_to(*generator, probing_request(some_tokens(5, 256, 2), 5)).tokens.size(), 5U);
  EXPECT_LT(generator->statistics().computed_tokens - before, 100U);
}

TEST_F(Sharing, CheckpointsHaveRoomBesideAPoolThatFillsTheMemory) {
  const CapturedLog log;
  ModelSpec spec = spec_of_kind("hybrid");
  spec.context_length = 1 << 20;
  const Model hybrid = open_on(write_model(folder / "hybrid.gguf", spec), "cpu:memory=16M");
  Generator generator = must(Generator::create(hybrid, {.sequences = 4, .cache_bytes = 1 << 30}));
  for (const std::int32_t least : {0, 300}) {
    for (unsigned chat = 1; chat <= 6; ++chat)
      EXPECT_GE(answer_to(generator, probing_request(some_tokens(400, 256, chat), 2)).reused, least);
  }
}

TEST_F(Sharing, ThreadsSubmitStepAndCancelAtOnce) {
  Generator generator = must(Generator::create(model, {.length = 256, .sequences = 2}));
  const auto request_of = [](unsigned seed) {
    return probing_request(some_tokens(40, 256, seed % 3 + 1), 10, seed);
  };
  std::vector<Answer> answers(4);
  {
    std::vector<std::jthread> threads;
    threads.reserve(answers.size());
    for (unsigned i = 0; i < answers.size(); ++i) {
      threads.emplace_back([&, i] {
        for (int round = 0; round < 5; ++round) {
          const std::uint64_t doomed = must(generator.add(request_of(i + 10)));
          answers[i] = answer_to(generator, request_of(i));
          generator.cancel(doomed);
        }
      });
    }
  }
  EXPECT_EQ(generator.pending(), 0U);
  EXPECT_TRUE(must(generator.step()).empty());
  Generator alone = must(Generator::create(model, {.length = 256}));
  for (unsigned i = 0; i < answers.size(); ++i)
    EXPECT_TRUE(answers[i] == answer_to(alone, request_of(i))) << i;
}

TEST_F(Sharing, CancellingAllFailsTheStreams) {
  Generator generator = must(Generator::create(model, {.length = 256}));
  Stream stream = must(generator.submit(std::vector(2, probing_request({1}, 50))));
  generator.cancel_all({StatusCode::kUnavailable, "closing"});
  EXPECT_TRUE(fails_with(stream.next(), StatusCode::kUnavailable, {"closing"}));
  EXPECT_EQ(generator.pending(), 0U);
}

/// The clock is simulated: a step of the answer takes `step` seconds, and a token of the prompt a third of
/// that.
TEST(PrefillPacer, BoundsTheTimeThatAPromptTakesFromAnAnswer) {
  for (const double step : {0.0005, 0.005, 0.05, 0.5}) {
    engine::PrefillPacer pacer(16, 64, 512);
    pacer.prefilled(64 * step / 3, 0, 64);
    double answering = 0;
    double prefilling = 0;
    while (answering < 2000 * step) {
      const std::int64_t tokens = pacer.slice_tokens(1);
      if (!pacer.allows_tokens(1, tokens)) {
        pacer.answered(step, 1, 1);
        answering += step;
        continue;
      }
      const double slice = static_cast<double>(tokens) * step / 3;
      EXPECT_TRUE(slice <= 0.2001 || tokens == 16) << step;
      pacer.prefilled(slice, 1, tokens);
      prefilling += slice;
      ASSERT_LE(prefilling, answering * 2 / 3 + 1e-9) << step;
    }
    EXPECT_GT(prefilling, answering / 2) << step;
  }
}

}  // namespace
}  // namespace keel::test
