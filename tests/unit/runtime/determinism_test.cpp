// A token's logits depend only on the tokens of its own sequence, bit for bit.

#include <algorithm>
#include <array>
#include <future>
#include <random>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class Determinism : public ::testing::TestWithParam<DType> {
 protected:
  static constexpr std::int32_t kLength = 270;  // Past the first tile of attention.

  const TempDir folder;
  const std::int64_t width = info(GetParam()).block_size == 256 ? 256 : 96;
  const std::string path = write_model(folder / "model.gguf", {.type = GetParam(),
                                                               .hidden_size = width,
                                                               .ffn_size = width,
                                                               .heads = 4,
                                                               .head_size = 24,
                                                               .context_length = kLength});
  const std::vector<Token> tokens = some_tokens(kLength);
};

TEST_P(Determinism, AnyThreadCountAndPassSize) {
  for (const std::string& device : cpu_variants()) {
    const std::vector<float> expected =
        logits_of(open_on(path, device + ":threads=1"), tokens, {.pass_logits = 512});
    for (const auto& [threads, pass] : {std::pair{1, 1}, {2, 512}, {2, 2}, {3, 7}, {5, 33}}) {
      const Model model = open_on(path, device + ":threads=" + std::to_string(threads));
      EXPECT_TRUE(same_bits(logits_of(model, tokens, {.pass_tokens = pass}), expected))
          << device << ", " << threads << " threads, passes of " << pass;
    }
  }
}

TEST_P(Determinism, OtherSequencesInTheBatch) {
  const std::array sequences = {some_tokens(41, 256, 2), tokens, some_tokens(5, 256, 3)};
  std::vector<BatchItem> batch;
  for (std::int32_t sequence = 0; sequence < 3; ++sequence) {
    batch.insert(batch.end(), sequences[sequence].size(), {0, sequence, true});
  }
  std::shuffle(batch.begin(), batch.end(), std::minstd_rand(1));
  std::array<std::size_t, 3> taken{};
  for (BatchItem& item : batch) item.token = sequences[item.sequence][taken[item.sequence]++];

  for (const std::string& device : cpu_variants()) {
    const Model model = open_on(path, device + ":threads=2");
    Context context = must(Context::create(model, {.sequences = 3, .pass_tokens = 50}));
    std::array<std::vector<float>, 3> rows;
    must(context.decode(batch, [&](std::size_t item, std::span<const float> logits) {
      std::vector<float>& own = rows[batch[item].sequence];
      own.insert(own.end(), logits.begin(), logits.end());
      return Status();
    }));
    for (std::int32_t sequence = 0; sequence < 3; ++sequence) {
      EXPECT_EQ(context.size(sequence), sequences[sequence].size());
      EXPECT_TRUE(same_bits(rows[sequence], logits_of(model, sequences[sequence])))
          << device << ", " << sequence;
    }
  }
}

TEST_P(Determinism, WhicheverLogitsAreWanted) {
  const Model model = open_on(path);
  const std::vector<float> all = logits_of(model, tokens);
  std::vector<BatchItem> batch = batch_of(tokens);
  std::vector<float> expected;
  for (std::size_t i = 0; i < batch.size(); ++i) {
    batch[i].wants_logits = i % 89 == 88;  // Most passes have no logits at all.
    if (batch[i].wants_logits) expected.insert(expected.end(), &all[i * 300], &all[i * 300] + 300);
  }
  Context context = must(Context::create(model, {.pass_tokens = 32, .pass_logits = 1}));
  EXPECT_TRUE(same_bits(logits_of(context, batch), expected));
}

TEST_P(Determinism, ContextsOfOneModelOnSeveralThreads) {
  const std::vector<float> expected = logits_of(open_on(path), tokens);
  const Model model = open_on(path);
  std::vector<std::future<std::vector<float>>> results;
  for (const std::int32_t pass : {5, 16, 64}) {
    results.push_back(std::async(std::launch::async,
                                 [&, pass] { return logits_of(model, tokens, {.pass_tokens = pass}); }));
  }
  for (auto& result : results) EXPECT_TRUE(same_bits(result.get(), expected));
}

INSTANTIATE_TEST_SUITE_P(Types, Determinism,
                         ::testing::Values(DType::kF32, DType::kF16, DType::kBF16, DType::kQ8_0,
                                           DType::kQ4_K),
                         [](const auto& test) { return std::string(keel::info(test.param).name); });

}  // namespace
}  // namespace keel::test
