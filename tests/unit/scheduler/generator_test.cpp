#include "keel/engine/generator.h"

#include <map>

#include "support/engine_helpers.h"

namespace keel::test {
namespace {

class Generating : public ::testing::Test {
 protected:
  static GenerationRequest request_of(std::vector<Token> prompt, std::int32_t max_tokens = 12) {
    SamplerOptions sampling{.temperature = 2, .seed = prompt.size()};
    for (Token token = 128; token < 256; ++token) sampling.logit_bias.push_back({token, -1e9F});
    sampling.logit_bias.push_back({299, -1e9F});
    return {.prompt = std::move(prompt), .sampling = sampling, .max_tokens = max_tokens};
  }

  /// The last result of each request, with its whole text.
  static std::map<std::uint64_t, Generated> drain(Generator& generator,
                                                  std::map<std::uint64_t, Generated> all = {}) {
    while (generator.pending() > 0) collect(generator, all);
    return all;
  }
  static void collect(Generator& generator, std::map<std::uint64_t, Generated>& all) {
    for (Generated made : must(generator.step())) {
      made.text = all[made.request].text + made.text;
      all[made.request] = made;
    }
  }
  Generated alone(const GenerationRequest& request) const {
    Generator generator = must(Generator::create(model, {.length = request.prompt.size() > 64 ? 200 : 64}));
    const std::uint64_t number = must(generator.add(request));
    return drain(generator).at(number);
  }

  const TempDir folder;
  const Model model = open_on(write_model(folder / "model.gguf", {.tied = false}));
};

TEST_F(Generating, GivesTheTextOfAPlainLoop) {
  const GenerationRequest request = request_of(some_tokens(9));
  Context context = must(Context::create(model));
  Sampler sampler = must(Sampler::create(request.sampling));
  std::vector<Token> made;
  for (std::vector<Token> next = request.prompt; made.size() < 12; next = {made.back()}) {
    const std::vector<float> rows = logits_of(context, batch_of(next));
    made.push_back(must(sampler.sample(std::span(rows).last(300))));
  }
  const Generated result = alone(request);
  EXPECT_EQ(result.text, must(model.detokenize(made)));
  EXPECT_EQ(result.finish, Finish::kMaxTokens);
  EXPECT_EQ(result.token_count, 12);
}

TEST_F(Generating, RequestsJoinWaitAndLeaveWithoutChangingEachOther) {
  Generator generator = must(Generator::create(model, {.length = 64, .sequences = 3, .pass_tokens = 8}));
  std::map<std::uint64_t, GenerationRequest> requests;
  std::map<std::uint64_t, Generated> all;
  const std::uint64_t doomed = must(generator.add(request_of(some_tokens(5), 50)));
  for (unsigned i = 1; i <= 6; ++i) {
    const GenerationRequest request = request_of(some_tokens(std::size_t{5} * i, 256, i + 1));
    requests[must(generator.add(request))] = request;
    collect(generator, all);
    if (i == 4) generator.cancel(doomed);
  }
  all = drain(generator, all);
  EXPECT_EQ(all.at(doomed).finish, Finish::kNotYet);
  for (const auto& [number, request] : requests)
    EXPECT_EQ(all.at(number).text, alone(request).text) << number;
}

TEST_F(Generating, ReusesWhatTheCacheHasOfAPrompt) {
  Generator generator = must(Generator::create(model, {.length = 64, .sequences = 2}));
  GenerationRequest request = request_of(some_tokens(30));
  must(generator.add(request));
  EXPECT_EQ(drain(generator).at(1).reused, 0);
  request.prompt.at(25) ^= 1;
  must(generator.add(request));
  const Generated second = drain(generator).at(2);
  EXPECT_EQ(second.reused, 25);
  EXPECT_EQ(second.text, alone(request).text);
}

TEST_F(Generating, APrefixIsComputedOnceAndNoConversationIsOverwrittenForIt) {
  Generator generator = must(
      Generator::create(model, {.length = 200, .sequences = 3, .pass_tokens = 16, .cache_bytes = 1 << 20}));
  std::vector<GenerationRequest> requests;
  for (const Token own : {1, 2, 3}) {
    requests.push_back(request_of(some_tokens(100)));
    requests.back().prompt.resize(140, own);
  }
  const auto reused = [&](std::initializer_list<std::size_t> which) {
    for (const std::size_t index : which) must(generator.add(requests[index]));
    std::vector<std::int32_t> counts;
    for (const auto& [number, result] : drain(generator)) {
      EXPECT_EQ(result.text, alone(requests[which.begin()[counts.size()]]).text) << number;
      counts.push_back(result.reused);
    }
    return counts;
  };
  EXPECT_EQ(reused({0, 1}), (std::vector{0, 100}));
  EXPECT_EQ(reused({2}), std::vector{100});
  EXPECT_EQ(reused({1, 0, 2}), (std::vector{139, 139, 139}));
}

TEST_F(Generating, ARequestThatCannotGoOnFailsAlone) {
  Generator generator = must(Generator::create(model, {.length = 64, .sequences = 2}));
  GenerationRequest bound = request_of(some_tokens(5));
  bound.grammar = must(Grammar::from_json_schema(R"({"const": 12})"));
  must(generator.add(bound));
  bound.sampling.logit_bias.push_back({'2', -std::numeric_limits<float>::infinity()});
  must(generator.add(bound));
  const auto all = drain(generator);
  EXPECT_TRUE(all.at(1).text.ends_with("12"));
  EXPECT_EQ(all.at(1).finish, Finish::kEndToken);
  EXPECT_EQ(all.at(2).finish, Finish::kFailed);
  EXPECT_TRUE(fails_with(all.at(2).failure, StatusCode::kInvalidArgument, {"ban every token"}));
}

TEST_F(Generating, EndsBeforeAStopTextOrAtAnEndTokenOrAFullContext) {
  GenerationRequest request = request_of(some_tokens(9), 30);
  const std::string whole = alone(request).text;
  request.stop = {whole.substr(0, 3) + "\xC3\xA9", whole.substr(10, 5)};
  const Generated stopped = alone(request);
  EXPECT_EQ(stopped.text, whole.substr(0, whole.find(request.stop[1])));
  EXPECT_EQ(stopped.finish, Finish::kStopText);

  EXPECT_EQ(alone(request_of(some_tokens(60), -1)).finish, Finish::kContextFull);
  request.sampling.logit_bias = {{299, 1e9F}};
  EXPECT_EQ(alone(request).finish, Finish::kEndToken);
}

TEST_F(Generating, GoesOnAfterACancelledStep) {
  Generator generator = must(Generator::create(model, {.length = 64, .pass_tokens = 8}));
  const GenerationRequest request = request_of(some_tokens(30));
  must(generator.add(request));
  EXPECT_EQ(generator.step([](const Progress&) { return false; }).status().code(), StatusCode::kCancelled);
  EXPECT_EQ(drain(generator).at(1).text, alone(request).text);
}

TEST_F(Generating, RefusesABadRequestAlone) {
  Generator generator = must(Generator::create(model, {.length = 64}));
  EXPECT_TRUE(
      fails_with(generator.add(request_of(some_tokens(65))).status(), StatusCode::kOutOfRange, {"65", "64"}));
  EXPECT_FALSE(generator.add(request_of({})).ok());
  EXPECT_FALSE(generator.add(request_of({300})).ok());
  EXPECT_FALSE(generator.add({.prompt = {1}, .sampling = {.top_p = -1}}).ok());
  EXPECT_FALSE(generator.add({.prompt = {1}, .stop = {std::string(1025, 'x')}}).ok());
  EXPECT_EQ(generator.pending(), 0U);
}

}  // namespace
}  // namespace keel::test
