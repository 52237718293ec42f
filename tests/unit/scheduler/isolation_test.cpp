// What one request may take from its prompt, from other requests and from the model's own settings.

#include "keel/engine/generator.h"
#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class Isolation : public ::testing::Test {
 protected:
  /// The last result of each request, in order. They run together.
  static std::vector<Generated> run(Generator& generator, const std::vector<GenerationRequest>& requests) {
    std::vector<std::uint64_t> numbers;
    numbers.reserve(requests.size());
    for (const GenerationRequest& request : requests) numbers.push_back(must(generator.add(request)));
    std::vector<Generated> last(requests.size());
    while (generator.pending() > 0) {
      for (const Generated& result : must(generator.step()))
        last.at(result.request - numbers.front()) = result;
    }
    return last;
  }

  static GenerationRequest greedy() {
    return {.prompt = some_tokens(100), .sampling = {.temperature = 0}, .max_tokens = 1};
  }
  static GenerationRequest salted(std::string salt, bool shares = true) {
    GenerationRequest request = greedy();
    request.cache_salt = std::move(salt);
    request.shares_cache = shares;
    return request;
  }

  const TempDir folder;
  ModelDraft draft = generate_model({});
  const Model model = open_on(draft.write(folder / "m.gguf"));
};

TEST_F(Isolation, OnlyRequestsWithOneSaltShareAPrompt) {
  for (const std::int32_t sequences : {1, 4}) {
    Generator generator = must(Generator::create(model, {.sequences = sequences}));
    const auto reused = [&](const GenerationRequest& request) {
      return run(generator, {request}).front().reused;
    };
    EXPECT_EQ(reused(salted("a")), 0);
    EXPECT_EQ(reused(salted("a")), 99);
    EXPECT_EQ(reused(salted("a", false)), 0);
    EXPECT_EQ(reused(salted("b", false)), 0);
    EXPECT_EQ(reused(salted("b")), 0);
    EXPECT_EQ(reused(salted("")), 0);
  }
}

TEST_F(Isolation, ThatHoldsWhileTheyRun) {
  Generator generator = must(Generator::create(model, {.sequences = 4}));
  const std::vector<Generated> results =
      run(generator, {salted("a"), salted("b"), salted("a"), salted("a", false)});
  EXPECT_EQ(std::tuple(results[1].reused, results[2].reused, results[3].reused), std::tuple(0, 99, 0));
}

TEST_F(Isolation, ASuppressedTokenIsNeverGenerated) {
  Generator plain = must(Generator::create(model));
  const Token favourite = run(plain, {greedy()}).front().token;
  draft.metadata.set("tokenizer.ggml.suppress_tokens", std::vector{favourite, 99'999});
  Generator generator = must(Generator::create(open_on(draft.write(folder / "suppressing.gguf"))));
  GenerationRequest request = greedy();
  request.sampling.logit_bias = {{favourite, 100}};
  const Token chosen = run(generator, {request}).front().token;
  EXPECT_GE(chosen, 0);
  EXPECT_NE(chosen, favourite);
}

TEST(AnswerPenalties, CountTheWholeAnswerWhileTheRepetitionPenaltyKeepsItsWindow) {
  Sampler sampler = must(
      Sampler::create({.repeat_last_n = 2, .repeat_penalty = 2, .frequency_penalty = 1, .temperature = 0}));
  // Whether token 0 at a logit of 8 beats token 1 at this one.
  const auto beats = [&](float rival) { return must(sampler.sample(std::vector{8.0F, rival, -9.0F})) == 0; };
  must(sampler.accept(std::vector{0, 0}));
  must(sampler.start_answer());
  EXPECT_TRUE(beats(3.9F) && !beats(4.1F));
  must(sampler.accept(std::vector{0, 0, 0, 2, 2}));
  EXPECT_TRUE(beats(4.9F) && !beats(5.1F));
}

}  // namespace
}  // namespace keel::test
