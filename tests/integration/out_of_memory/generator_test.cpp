// Refuses each request for memory in turn, from a chat and a schema to their answer, through the C interface.

#include "keel/engine/generator.h"

#include "keel/keel.h"
#include "support/out_of_memory/sweep.h"

namespace keel::test {
namespace {

/// It allocates nothing of its own.
struct Answering {
  keel_status ask(const keel_model* model, keel_generator* generator) {
    const keel_message message{sizeof message, "user",
                               "A question that is long enough to be copied, and not computed again"};
    const keel_chat_options options{sizeof options, nullptr, R"({"a": [1]})"};
    std::array<keel_token, 128> prompt{};
    const keel_sampling greedy{.size = sizeof greedy, .top_p = 1, .repeat_penalty = 1};
    keel_request request{
        sizeof request, prompt.data(), 0, 8, false, &greedy, nullptr, 0, R"({"items": {"enum": [1, "a"]}})"};
    status =
        keel_tokenize_chat(model, &message, 1, &options, prompt.data(), prompt.size(), &request.prompt_count);
    std::array<std::uint64_t, 2> numbers{};
    for (std::uint64_t& number : numbers) note(keel_generator_add(generator, &request, &number));
    const auto take = [](void* user, const keel_generated* output) {
      auto& self = *static_cast<Answering*>(user);
      self.note(output->status);
      self.tokens.at(self.count++) = output->token;
    };
    for (std::size_t pending = 1; status == KEEL_OK && pending > 0;)
      note(keel_generator_step(generator, take, this, nullptr, &pending));
    for (const std::uint64_t number : numbers) keel_generator_cancel(generator, number);
    return status;
  }
  void note(keel_status outcome) { status = status == KEEL_OK ? outcome : status; }
  /// The order of the two requests' tokens depends on what the cache has.
  std::array<keel_token, 16> sorted() {
    std::ranges::sort(tokens);
    return tokens;
  }

  keel_status status = KEEL_OK;
  std::array<keel_token, 16> tokens{};
  std::size_t count = 0;
};

TEST_F(Sweep, AGeneratorGoesOnAfterAnyRefusal) {
  ModelDraft draft = generate_model(spec);
  draft.metadata.set("tokenizer.chat_template",
                     std::string("{% for m in messages %}{{ m.content | trim }}{% endfor %}"));
  const keel_model_options on_cpu{.size = sizeof on_cpu, .devices = "cpu:threads=1"};
  const keel_context_options options{.size = sizeof options, .length = 96, .sequences = 2, .pass_tokens = 40};
  keel_model* model = nullptr;
  ASSERT_EQ(keel_model_open(draft.write(folder / "chat.gguf").c_str(), &on_cpu, &model), KEEL_OK);
  std::array<keel_token, 16> expected{};
  for (const Shortage shortage : {Shortage::kOnce, Shortage::kFromThenOn}) {
    std::int64_t number = 0;
    for (bool refused = true; refused; number += kStride) {
      keel_generator* generator = nullptr;
      ASSERT_EQ(keel_generator_create(model, &options, &generator), KEEL_OK);
      Answering first;
      refuse_request(number, shortage);
      const keel_status status = first.ask(model, generator);
      refused = stop_refusing() >= number;
      if (number == 0) expected = first.sorted();
      ASSERT_TRUE(status == KEEL_OUT_OF_MEMORY || (status == KEEL_OK && first.sorted() == expected))
          << keel_last_error() << refused_stack();
      Answering second;
      ASSERT_EQ(second.ask(model, generator), KEEL_OK) << keel_last_error() << refused_stack();
      ASSERT_EQ(second.sorted(), expected) << refused_stack();
      keel_generator_free(generator);
    }
    EXPECT_GT(number, 500);
  }
  keel_model_free(model);
}

TEST_F(Sweep, DraftsKeepTheTextAfterAnyRefusal) {
  ModelSpec hybrid = spec_of_kind("hybrid");
  hybrid.has_prediction_head = hybrid.favours_letters = true;
  const Model model = must(Model::open(write_model(folder / "hybrid.gguf", hybrid), on("cpu:threads=1")));
  const GenerationRequest request{.prompt = {'A', 'B', 'A'},
                                  .sampling = {.seed = 1},
                                  .max_tokens = 16,
                                  .grammar = must(Grammar::from_gbnf(R"(root ::= ("ABC" [A-H])+)"))};
  using Tokens = std::array<Token, 16>;
  const auto ask = [&](Generator& generator) -> Result<Tokens> {
    Tokens tokens{};
    KEEL_TRY(generator.add(request).status());
    for (int steps = 0; generator.pending() > 0; ++steps) {
      if (steps == 1000) return Status(StatusCode::kUnavailable, "the request is stuck");
      // A failed step leaves the request as it was.
      const auto results = generator.step();
      for (const Generated& result : results.ok() ? *results : std::span<const Generated>()) {
        KEEL_TRY(result.failure);
        tokens.at(result.token_count - 1) = result.token;
      }
    }
    return tokens;
  };
  Generator plain = must(Generator::create(model, {.length = 32, .speculation = {.types = "none"}}));
  const Tokens expected = must(ask(plain));
  bool refused = true;
  for (std::int64_t number = 0; refused; number += kStride) {
    Generator generator = must(Generator::create(model, {.length = 32, .speculation = {.adapts = false}}));
    refuse_request(number, Shortage::kOnce);
    const Result<Tokens> first = ask(generator);
    refused = stop_refusing() >= number;
    ASSERT_TRUE(first.ok() ? *first == expected : first.status().code() == StatusCode::kOutOfMemory)
        << refused_stack();
    ASSERT_EQ(must(ask(generator)), expected) << refused_stack();
    ASSERT_TRUE(refused || generator.statistics().accepted_tokens > 0);
  }
}

}  // namespace
}  // namespace keel::test
