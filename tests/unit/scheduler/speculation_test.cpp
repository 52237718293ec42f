// Speculation changes how many tokens a pass yields, and nothing else.

#include <algorithm>
#include <cmath>
#include <random>
#include <set>

#include "base/errors.h"
#include "generator_helpers.h"
#include "support/spy_device.h"

namespace keel::test {
namespace {

ModelSpec guessable(std::string_view kind) {
  ModelSpec spec = spec_of_kind(kind);
  spec.favours_letters = true;
  spec.has_prediction_head = kind == "hybrid" || kind == "latent";
  return spec;
}

std::vector<Token> bytes_as_tokens(std::string_view text) { return {text.begin(), text.end()}; }

/// The model must answer with this text, which has one token for each letter.
GenerationRequest forced_request(std::string_view prompt, std::string_view text) {
  return {.prompt = bytes_as_tokens(prompt),
          .sampling = {.temperature = 0},
          .max_tokens = static_cast<std::int32_t>(text.size()),
          .grammar = must(Grammar::from_gbnf(fmt::format(R"(root ::= "{}" [A-H]*)", text)))};
}

class RandomRequests {
 public:
  explicit RandomRequests(unsigned seed) : random_(seed) {}

  int below(int limit) { return static_cast<int>(random_() % limit); }

  GenerationRequest next() {
    GenerationRequest request{.prompt = prompt(), .max_tokens = 1 + below(60), .logprobs = below(3)};
    request.sampling = {.repeat_penalty = one_of({1.0F, 1.0F, 1.3F}),
                        .frequency_penalty = one_of({0.0F, 0.0F, 0.4F}),
                        .presence_penalty = one_of({0.0F, 0.0F, 1.0F}),
                        .top_k = one_of({0, 2, 40}),
                        .top_p = one_of({1.0F, 0.9F}),
                        .min_p = one_of({0.0F, 0.05F}),
                        .temperature = one_of({0.0F, 0.8F, 3.0F}),
                        .seed = random_()};
    request.openai_penalties = below(2) == 0;
    if (below(4) == 0) request.stop = {one_of({"AB", "CC", "GH"}), "DAD"};
    if (below(3) > 0) request.grammar = grammars_[below(3)];
    return request;
  }

 private:
  template <class T>
  T one_of(std::initializer_list<T> choices) {
    return choices.begin()[below(static_cast<int>(choices.size()))];
  }

  /// Many end just before the end of a window or a page, so that drafts cross it.
  std::vector<Token> prompt() {
    std::vector<Token> tokens = some_tokens(one_of({20, 100, 256}) - below(20), 8, random_());
    for (Token& token : tokens) token += 'A';
    return tokens;
  }

  std::mt19937 random_;
  std::array<Grammar, 3> grammars_ = {
      must(Grammar::from_gbnf(R"(root ::= ([A-D] " tea, then toast; " [E-H]{1,3} "é")+)")),
      must(Grammar::from_gbnf(R"(root ::= "ABBA" [A-H]{4} ("CAFE" | "CAB"))")),
      must(Grammar::from_json_schema(R"({"type": "object", "required": ["name", "size"], "properties":
          {"name": {"type": "string", "maxLength": 9}, "size": {"enum": ["little", "large"]}}})"))};
};

using KindAndDrafter = std::pair<std::string, std::string>;

class EachDrafter : public ::testing::TestWithParam<KindAndDrafter> {};

TEST_P(EachDrafter, GivesTheTextsOfPlainDecoding) {
  const auto& [kind, drafter] = GetParam();
  const TempDir folder;
  ModelSpec spec = guessable(kind);
  const Model model = open_on(write_model(folder / "model.gguf", spec));
  ContextOptions options{.length = 300, .sequences = 3, .speculation = {.types = drafter}};
  if (drafter == "draft-simple") {
    spec.layers = 1;
    spec.has_prediction_head = false;
    options.speculation.draft_model = write_model(folder / "draft.gguf", spec);
  }
  // With --gtest_shuffle, each repetition has another seed.
  RandomRequests random(::testing::UnitTest::GetInstance()->random_seed() *
                        (GTEST_FLAG_GET(shuffle) ? 1 : 0));
  std::int32_t drafted = 0;
  std::int32_t accepted = 0;
  for (const auto& [most, adapts] : {std::pair(2, false), {15, false}, {15, true}}) {
    options.speculation.max_tokens = most;
    options.speculation.adapts = adapts;
    Generator generator = must(Generator::create(model, options));
    for (const int together : {1, 1, 1, 2, 4}) {
      std::vector<GenerationRequest> requests(together);
      std::ranges::generate(requests, [&] { return random.next(); });
      const std::vector<Answer> answers = answers_to(generator, requests);
      for (int i = 0; i < together; ++i) {
        const Answer plain = lone_answer(model, requests[i], options.length);
        EXPECT_TRUE(answers[i] == plain) << answers[i].text << " is not " << plain.text;
        drafted += answers[i].drafted;
        accepted += answers[i].accepted;
      }
    }
  }
  EXPECT_GT(accepted, 5);
  EXPECT_GT(drafted, accepted);
}

std::vector<KindAndDrafter> kinds_and_drafters() {
  std::vector<KindAndDrafter> all = {{"hybrid", "draft-mtp"}, {"all_recurrent", "ngram"}, {"hybrid", "auto"}};
  for (const char* kind : {"dense", "window", "hybrid", "window_hybrid"}) {
    for (const char* drafter : {"ngram", "grammar", "draft-simple"}) all.emplace_back(kind, drafter);
  }
  for (const std::string& kind : with_layer_kinds({}))
    all.emplace_back(kind, kind == "latent" ? "draft-mtp" : "ngram");
  return all;
}

INSTANTIATE_TEST_SUITE_P(, EachDrafter, ::testing::ValuesIn(kinds_and_drafters()), [](const auto& test) {
  return test.param.first + "_" + test.param.second.substr(test.param.second.find('-') + 1);
});

class Speculating : public ::testing::Test {
 protected:
  static Generator whole_drafts(const Model& model, SpeculationOptions speculation) {
    speculation.adapts = false;
    return must(Generator::create(model, {.length = 512, .speculation = std::move(speculation)}));
  }
  static std::string drafters_of(const Model& model, const SpeculationOptions& speculation = {}) {
    return must(Generator::create(model, {.length = 64, .speculation = speculation}))
        .options()
        .speculation.types;
  }

  TempDir folder;
  std::string dense = write_model(folder / "dense.gguf", guessable("dense"));
  std::string hybrid = write_model(folder / "hybrid.gguf", guessable("hybrid"));
};

TEST_F(Speculating, ACopyTakesFewPassesAndGoesOnAfterAnEdit) {
  const std::string before = "THE QUICK BROWN FOX JUMPS OVER THE LAZY DOG, AND RUNS INTO THE WOODS.";
  const std::string after = "THE QUICK BROWN FOX LEAPS OVER THE LAZY DOG, AND RUNS INTO THE WOODS.";
  Spy spy;
  Generator generator = whole_drafts(must(open_on(dense, {spy.open()})), {.types = "ngram"});
  const int runs = spy.runs;
  const Answer answer = answer_to(generator, forced_request(before + "\n", after));
  EXPECT_EQ(answer.text, after);
  EXPECT_LE(spy.runs - runs, 16);
  EXPECT_EQ(spy.runs - runs + answer.accepted, std::ssize(after));
  const GeneratorStatistics totals = generator.statistics();
  EXPECT_EQ(totals.drafted_tokens, answer.drafted);
  EXPECT_EQ(totals.accepted_tokens, answer.accepted);
  EXPECT_EQ(totals.computed_tokens, before.size() + after.size());
}

TEST_F(Speculating, AModelThatDraftsForItselfIsAlwaysRight) {
  for (const std::string& path : {dense, hybrid}) {
    Generator generator =
        whole_drafts(open_on(path), {.types = "draft-simple", .draft_model = path, .max_tokens = 4});
    const Answer answer =
        answer_to(generator, {.prompt = some_tokens(100), .sampling = {.temperature = 0}, .max_tokens = 201});
    EXPECT_EQ(answer.drafted, 160);
    EXPECT_EQ(answer.accepted, 160);
  }
}

/// Each text is one letter, and then in turn the three letters that a newly started llama-server f5e6915
/// drafts there with this file's head, and any other letter.
TEST_F(Speculating, TheMtpHeadDraftsWhatLlamaCppDoes) {
  const std::pair<std::string, std::string> recorded[] = {
      {"HELLO", "CAGFBEEHECCCBADBHHDDH"},
      {"KEEL", "HDHHGFFHDEHHBGAGHHDHA"},
      {"A PROMPT THAT THE HEAD READS IN SEVERAL PASSES, AS THE MODEL GIVES ITS HIDDEN STATES.",
       "GCCCGBBEAGGCHEHHEHHDD"}};
  ModelDraft head = generate_model(guessable("hybrid"));
  std::erase_if(head.tensors, [](const ModelDraft::Tensor& tensor) {
    return tensor.name.starts_with("blk.0.") || tensor.name.starts_with("blk.1.");
  });
  for (const std::string& file : {std::string(), head.write(folder / "head.gguf")}) {
    Generator generator =
        whole_drafts(open_on(hybrid), {.types = "draft-mtp", .draft_model = file, .max_tokens = 3});
    for (auto [prompt, text] : recorded) {
      const auto drafted = static_cast<std::int32_t>(text.size() / 4 * 3);
      EXPECT_EQ(answer_to(generator, forced_request(prompt, text)).accepted, drafted) << prompt;
      text[text.size() - 2] = 'Z';
      EXPECT_EQ(answer_to(generator, forced_request(prompt, text)).accepted, drafted - 1) << prompt;
    }
  }
}

TEST_F(Speculating, AStepReturnsOneTokenOfARequestAtATime) {
  Generator generator = whole_drafts(open_on(dense), {.types = "grammar"});
  const std::uint64_t request = must(generator.add(forced_request("GO", "ABCDEFGH")));
  for (const char letter : std::string_view("ABCD")) {
    const std::span<const Generated> results = must(generator.step());
    ASSERT_EQ(results.size(), 1U);
    EXPECT_EQ(results[0].token, letter);
    EXPECT_EQ(generator.pending(), 1U);
  }
  EXPECT_EQ(generator.statistics().generated_tokens, 8U);
  generator.cancel(request);
  EXPECT_EQ(generator.pending(), 0U);
  EXPECT_TRUE(must(generator.step()).empty());
}

TEST_F(Speculating, AWrongGuessThatOverflowsLeavesNoTrace) {
  for (const char* kind : {"dense", "window", "hybrid"}) {
    ModelDraft poisoned = generate_model(guessable(kind));
    std::fill_n(
        reinterpret_cast<float*>(poisoned.tensor("token_embd.weight").bytes.data()) + std::size_t{'H'} * 64,
        64, NAN);
    const Model model = open_on(poisoned.write(folder / (std::string(kind) + "-poisoned.gguf")));
    Generator generator = whole_drafts(model, {.types = "draft-simple", .draft_model = dense});
    GenerationRequest request = probing_request(bytes_as_tokens("ABC"), 60);
    request.sampling.logit_bias.push_back({'H', -1e9F});
    EXPECT_TRUE(answer_to(generator, request) == lone_answer(model, request)) << kind;
    // The passes that have overflowed do not count.
    EXPECT_LT(generator.statistics().drafted_tokens, 200U) << kind;
  }
}

TEST_F(Speculating, IsOnByDefaultOnlyWhereBitsDoNotDependOnTheBatch) {
  EXPECT_EQ(drafters_of(open_on(dense)), "ngram,grammar");
  EXPECT_EQ(drafters_of(open_on(hybrid)), "ngram,grammar,draft-mtp");
  EXPECT_EQ(drafters_of(open_on(dense), {.draft_model = hybrid}), "ngram,grammar,draft-simple");
  EXPECT_EQ(drafters_of(open_on(dense), {.max_tokens = 0}), "none");
  Spy spy;
  const Model unpromised = must(open_on(hybrid, {spy.open()}));
  EXPECT_EQ(drafters_of(unpromised), "none");
  EXPECT_EQ(drafters_of(unpromised, {.types = "ngram-mod"}), "ngram");
}

TEST_F(Speculating, TakesOnlyMemoryThatIsLeftOver) {
  std::set<std::string> seen;
  for (int kib = 600; kib < 2400; kib += 40) {
    const auto create = [&](const char* types) {
      return Generator::create(open_on(hybrid, fmt::format("cpu:threads=1:memory={}K", kib)),
                               {.sequences = 2, .pass_tokens = 64, .speculation = {.types = types}});
    };
    const CapturedLog log;
    const Result<Generator> plain = create("none");
    const Result<Generator> speculating = create("auto");
    ASSERT_EQ(speculating.ok(), plain.ok()) << kib;
    if (!plain.ok()) continue;
    EXPECT_EQ(speculating->options().length, plain->options().length) << kib;
    seen.insert(speculating->options().speculation.types);
  }
  EXPECT_TRUE(seen.contains("none") && seen.contains("ngram,grammar,draft-mtp"));
}

TEST_F(Speculating, AContextOfAnyLengthLeavesRoomForADraftModel) {
  const std::string path = write_model(folder / "long.gguf", {.ffn_size = 4096, .context_length = 1 << 20});
  const CapturedLog log;
  const auto generator = Generator::create(open_on(path, "cpu:threads=1:memory=20M"),
                                           {.pass_tokens = 16, .speculation = {.draft_model = path}});
  EXPECT_TRUE(is_ok(generator.status()));
}

TEST_F(Speculating, RefusesWhatCannotDraft) {
  const auto create = [&](const SpeculationOptions& speculation) {
    return Generator::create(open_on(dense), {.speculation = speculation});
  };
  EXPECT_TRUE(fails_with(create({.types = "ngram,guess"}), kInvalid, {"'guess' is not a drafter"}));
  EXPECT_TRUE(fails_with(create({.types = "draft-simple"}), kInvalid, {"needs a draft model"}));
  EXPECT_TRUE(fails_with(create({.max_tokens = -1}), kInvalid, {"negative"}));
  EXPECT_TRUE(
      fails_with(create({.draft_model = folder / "lost.gguf"}), StatusCode::kNotFound, {"lost.gguf"}));
  EXPECT_TRUE(fails_with(create({.draft_model = write_model(folder / "other.gguf", {.vocab_size = 900})}),
                         kInvalid, {"other.gguf", "vocabularies differ"}));
  EXPECT_FALSE(create({.types = "draft-mtp", .draft_model = dense}).ok());
}

}  // namespace
}  // namespace keel::test
