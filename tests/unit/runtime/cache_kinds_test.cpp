// The promises of a context, for each kind of cache.

#include "support/engine_helpers.h"
#include "support/spy_device.h"

namespace keel::test {
namespace {

constexpr std::size_t kVocabulary = 300;

class CacheKinds : public ::testing::TestWithParam<std::string> {
 protected:
  /// Appends tokens [first, end) to a sequence, and compares their logits with those of a fresh context.
  ::testing::AssertionResult continues(Context& context, std::int32_t sequence, std::size_t first,
                                       std::size_t end) const {
    return same_bits(logits_of(context, batch_of(std::span(tokens).subspan(first, end - first), sequence)),
                     std::span(expected).subspan(first * kVocabulary, (end - first) * kVocabulary));
  }

  const TempDir folder;
  const std::string path = write_model(folder / "model.gguf", spec_of_kind(GetParam()));
  Spy spy;
  const Model model = must(open_on(path, {spy.open()}));
  const std::vector<Token> tokens = some_tokens(800);
  const std::vector<float> expected = logits_of(model, tokens);
};

TEST_P(CacheKinds, BitsDoNotDependOnBatchThreadsOrPages) {
  Context context = must(
      Context::create(open_on(path, "cpu:threads=3"), {.length = 900, .sequences = 3, .pass_tokens = 77}));
  const std::vector<Token> others = some_tokens(800, 256, 5);
  std::vector<BatchItem> mixed;
  for (std::size_t i = 0; i < 600; ++i) mixed.insert(mixed.end(), {{others[i], 0}, {tokens[i], 2, true}});
  EXPECT_TRUE(same_bits(logits_of(context, mixed), std::span(expected).first(600 * kVocabulary)));
  must(context.clear(0));
  for (std::size_t i = 600; i < 800; ++i) ASSERT_TRUE(continues(context, 2, i, i + 1)) << i;
}

/// A few tokens deep in a context split their attention by segments.
TEST_P(CacheKinds, SmallBatchesHaveTheBitsOfAPrompt) {
  Context context = must(Context::create(open_on(path, "cpu:threads=3"), {.length = 800}));
  std::size_t first = 480;
  ASSERT_TRUE(continues(context, 0, 0, first));
  for (const std::size_t count : {2, 3, 4, 5, 6, 7, 8, 9, 16, 31, 32, 33, 2}) {
    EXPECT_TRUE(continues(context, 0, first, first + count)) << count;
    first += count;
  }
}

TEST_P(CacheKinds, TruncatesToAnyToken) {
  Context context = must(Context::create(model, {.length = 800}));
  ASSERT_TRUE(continues(context, 0, 0, 800));
  for (const std::int32_t size : {799, 768, 700, 513, 256, 255, 1, 0}) {
    must(context.truncate(0, size));
    EXPECT_EQ(context.size(0), size);
    must(context.decode(batch_of(some_tokens(1, 256, 7))));
    must(context.truncate(0, size));
    EXPECT_TRUE(continues(context, 0, size, std::min(size + 300, 800))) << size;
  }
}

TEST_P(CacheKinds, GoingBackToThePromptReplaysNothing) {
  Context context = must(Context::create(model, {.length = 800}));
  ASSERT_TRUE(continues(context, 0, 0, 600));
  for (std::size_t i = 600; i < 780; ++i) ASSERT_TRUE(continues(context, 0, i, i + 1));
  must(context.truncate(0, 600));
  spy.runs = 0;
  EXPECT_TRUE(continues(context, 0, 600, 601));
  EXPECT_EQ(spy.runs, 1);
}

TEST_P(CacheKinds, CopiesGoOnIndependently) {
  Context context = must(Context::create(model, {.length = 800, .sequences = 3}));
  ASSERT_TRUE(continues(context, 0, 0, 600));
  spy.runs = 0;
  must(context.copy(0, 1, 600));
  must(context.decode({}));
  EXPECT_EQ(spy.runs, 0);
  must(context.copy(0, 2, 130));
  must(context.decode(batch_of(some_tokens(150, 256, 7), 0)));
  EXPECT_TRUE(continues(context, 1, 600, 800));
  must(context.clear(0));
  must(context.clear(1));
  EXPECT_TRUE(continues(context, 2, 130, 400));
}

TEST_P(CacheKinds, AFailedOrCancelledCallLeavesNoTrace) {
  Context context = must(Context::create(model, {.length = 1300, .pass_tokens = 128}));
  ASSERT_TRUE(continues(context, 0, 0, 400));
  const std::vector<BatchItem> others = batch_of(some_tokens(800, 256, 7));
  for (const int failing_run : {1, 2, 9}) {
    spy.runs = 0;
    spy.on_run = [&] {
      return spy.runs == failing_run ? Status(StatusCode::kIoError, "injected") : Status();
    };
    EXPECT_TRUE(fails_with(context.decode(others), StatusCode::kIoError));
    spy.on_run = [] { return Status(); };
    EXPECT_TRUE(fails_with(
        context.decode(others, {},
                       [](const Progress& now) { return now.task != "decoding" || now.done < 300; }),
        StatusCode::kCancelled));
    const auto size = static_cast<std::size_t>(context.size(0));
    EXPECT_TRUE(continues(context, 0, size, size + 10)) << failing_run;
  }
  EXPECT_EQ(context.size(0), 430);
}

TEST_P(CacheKinds, SurvivesALostDevice) {
  Context context = must(Context::create(model, {.length = 800, .sequences = 2}));
  ASSERT_TRUE(continues(context, 0, 0, 500));
  must(context.copy(0, 1, 300));
  spy.runs = 0;
  spy.on_run = [&] { return spy.runs == 1 ? Status(StatusCode::kUnavailable, "injected") : Status(); };
  EXPECT_TRUE(continues(context, 0, 500, 600));
  EXPECT_TRUE(continues(context, 1, 300, 400));
}

TEST_P(CacheKinds, SharesPagesInEverySplit) {
  for (const SplitMode split : {SplitMode::kLayer, SplitMode::kTensor}) {
    EXPECT_TRUE(copies_sequences(
        open_on(path, "cpu:threads=1,hostile:decline=0", {.split = split, .shares = {1, 2}})));
    const Model halves = open_on(path, "cpu:threads=1,cpu:threads=1", {.split = split, .shares = {1, 1}});
    EXPECT_LT(normalized_error(logits_of(halves, tokens, {.pass_tokens = 90}), expected), 1e-6);
  }
}

INSTANTIATE_TEST_SUITE_P(, CacheKinds,
                         ::testing::ValuesIn(with_layer_kinds({"dense", "window", "hybrid", "all_window",
                                                               "all_recurrent", "window_hybrid"})),
                         [](const auto& test) { return test.param; });

}  // namespace
}  // namespace keel::test
