#include "support/cli_fixture.h"

namespace keel::test {
namespace {

using SpeculationFlags = CliTest;

TEST_F(SpeculationFlags, ADraftModelThatIsNotUsedIsNotLookedFor) {
  const std::string run = "run -p a -n 9 --temp 0 --offline ";
  const std::string expected = output_of(on_model(run + "--spec-type none"));
  for (const char* flags : {"--spec-type none -hfd a/b", "--spec-type draft-eagle3 -md lost.gguf",
                            "--draft-max 0 -md lost.gguf", "--spec-type ngram-mod -devd Vulkan0"})
    EXPECT_EQ(output_of(on_model(run + flags)), expected) << flags;
  EXPECT_TRUE(exits_with(keel(on_model(run + "-md lost.gguf")), 1, {"lost.gguf"}));
}

TEST_F(SpeculationFlags, TheCommandLineTakesPrecedenceOverVariables) {
  const Launch launch{.environment = {{"LLAMA_ARG_DRAFT_MAX", "0"}, {"LLAMA_ARG_SPEC_DRAFT_HF_REPO", "a/b"}}};
  const Arguments run = on_model(
      "run -p a -n 6 --temp 0 --ignore-eos --offline --spec-type draft-simple "
      "--no-spec-adaptive --spec-draft-n-max 4 -md",
      {model});
  EXPECT_TRUE(exits_with(keel(run, launch), 0, {"drafted: 4 tokens"}));
}

TEST_F(SpeculationFlags, APlanShowsTheDrafter) {
  const auto devices = [&](const Arguments& more) {
    std::vector<Json> rows = json_of(on_model("plan -c 256 -o json", more)).elements();
    std::erase_if(rows, [](const Json& row) { return row["weights"].is_null(); });
    return rows;
  };
  const std::vector<Json> two = devices({"-md", model});
  ASSERT_EQ(two.size(), 2U);
  EXPECT_EQ(two[1]["layers"].excerpt(), R"("draft model")");
  EXPECT_EQ(two[1]["weights"].integer(), two[0]["weights"].integer());

  write_model(model, {.architecture = "qwen35", .vocab_size = 5000, .has_prediction_head = true});
  EXPECT_EQ(devices({"--spec-type", "none"}).size(), 1U);
  // The head shares the embedding, which is most of this model.
  const std::vector<Json> with_head = devices({});
  EXPECT_LT(with_head.at(1)["weights"].integer(), 5000 * 64);
  EXPECT_GT(with_head.at(1)["weights"].integer(), 3 * 96 * 64 * 4);
}

}  // namespace
}  // namespace keel::test
