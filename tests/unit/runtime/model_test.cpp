#include "support/engine_helpers.h"

namespace keel::test {
namespace {

using enum StatusCode;

class ModelTest : public ::testing::Test {
 protected:
  Result<Model> open(const ModelOptions& options = {}) const {
    return Model::open(draft.write(folder / "model.gguf"), options);
  }

  const TempDir folder;
  ModelDraft draft = generate_model({.type = DType::kQ8_0});
};

std::string threads_of(const Model& model) {
  for (const auto& [key, value] : model.info().devices.at(0).properties) {
    if (key == "threads") return value;
  }
  return {};
}

TEST_F(ModelTest, DescribesItself) {
  draft.metadata.set("tokenizer.ggml.add_bos_token", true);
  const ModelInfo info = must(open()).info();
  EXPECT_EQ(info.architecture, "llama");
  EXPECT_EQ(info.file_type, "Q8_0");
  EXPECT_EQ(info.vocab_size, 300);
  EXPECT_EQ(info.context_length, 256);
  EXPECT_EQ(info.parameter_count, 300 * 64 + 64 + 2 * (2 * 64 + 2 * 64 * 64 + 2 * 32 * 64 + 3 * 96 * 64));
  EXPECT_EQ(info.first_token, 298);
  EXPECT_EQ(info.end_tokens, std::vector<Token>{299});
  EXPECT_EQ(info.devices.at(0).name, "cpu");
}

TEST_F(ModelTest, ADevicesOwnThreadCountWins) {
  EXPECT_EQ(threads_of(must(open({.threads = 3}))), "3");
  EXPECT_EQ(threads_of(must(open({{must(DeviceSpec::parse("cpu:threads=1"))}, 3}))), "1");
  EXPECT_TRUE(is_ok(open({{{.driver = "reference"}}, 3})));
  EXPECT_TRUE(fails_with(open({.threads = -1}), kInvalidArgument, {"thread"}));
}

TEST_F(ModelTest, TokenizesBothWays) {
  draft.metadata.set("tokenizer.ggml.add_bos_token", true);
  const Model model = must(open());
  EXPECT_EQ(must(model.tokenize("A<|eos|>")), (std::vector<Token>{298, 'A', 299}));
  const std::vector<Token> plain =
      must(model.tokenize("é<|eos|>", {.add_special = false, .parse_special = false}));
  EXPECT_EQ(plain.front(), 0xC3);
  EXPECT_EQ(must(model.detokenize(plain)), "é<|eos|>");
  EXPECT_EQ(model.piece(0xC3), "\xC3");
  EXPECT_EQ(model.piece(299), "");
  EXPECT_EQ(model.piece(299, true), "<|eos|>");
  EXPECT_TRUE(fails_with(model.detokenize(std::vector<Token>{300}), kOutOfRange, {"300"}));
}

TEST_F(ModelTest, RunsWithoutATokenizer) {
  const std::vector<float> expected = logits_of(must(open()), some_tokens(3));
  draft.metadata.set("tokenizer.ggml.model", "none");
  const Model model = must(open());
  EXPECT_TRUE(same_bits(logits_of(model, some_tokens(3)), expected));
  EXPECT_NE(model.tokenize("a").status().message().find("tokenizer"), std::string::npos);
  EXPECT_EQ(model.piece(1), "");
}

TEST_F(ModelTest, TakesItsFilesAdviceOnSampling) {
  draft.metadata.set("general.sampling.temp", 0.25F);
  draft.metadata.set("general.sampling.top_k", 7);
  const SamplerOptions advised = must(open()).info().sampling;
  EXPECT_EQ(advised.temperature, 0.25F);
  EXPECT_EQ(advised.top_k, 7);
  EXPECT_EQ(advised.top_p, 0.95F);

  draft.metadata.set("general.sampling.top_p", 7.0F);
  EXPECT_EQ(must(open()).info().sampling.top_p, 1);
}

}  // namespace
}  // namespace keel::test
