#include <gtest/gtest.h>

#include <filesystem>

#include "keel/base/cause.h"
#include "support/model_fixture.h"

namespace keel::models {
namespace {

namespace fs = std::filesystem;
using enum StatusCode;
using test::fails_with;
using test::must;

class HfFolder : public ModelFixture {
 protected:
  void replace(const std::string& file, std::string_view from, std::string_view to) {
    std::string text = contents(dir / file);
    dir.write(file, text.replace(text.find(from), from.size(), to));
  }

  /// Loads a folder whose config.json has these members too. The last of a name wins.
  Result<Model> with_config(const std::string& members, const test::ModelSpec& spec = {}) {
    test::write_hf_model(dir.path(), spec);
    replace("config.json", "\n}", ", " + members + "}");
    return load_model(dir.path());
  }

  void expect_refusal(const std::string& members, std::string_view phrase, const test::ModelSpec& spec = {}) {
    EXPECT_TRUE(fails_with(with_config(members, spec), kUnsupported, {"config.json", phrase}));
    EXPECT_TRUE(fails_with(check_hf_config(contents(dir / "config.json")), kUnsupported, {phrase}));
  }
};

TEST_F(HfFolder, GivesTheGraphAndWeightsOfTheSameModelInGguf) {
  const test::ModelSpec specs[] = {{.head_size = 24, .tied = false, .biases = true},
                                   {.architecture = "granite", .type = DType::kBF16},
                                   {.architecture = "gpt2", .hidden_size = 40, .ffn_size = 70},
                                   {.architecture = "gpt2", .type = DType::kF16, .tied = false}};
  for (int shards = 1; const test::ModelSpec& spec : specs) {
    const std::string folder = test::write_hf_model(dir / std::to_string(shards), spec, shards);
    ++shards;
    EXPECT_TRUE(test::is_ok(check_hf_config(contents(folder + "/config.json"))));
    const Model saved = must(load_model(folder));
    const Model gguf = must(load_model(test::write_model(dir / "m.gguf", spec)));
    EXPECT_EQ(to_string(must(saved.graph({}))), to_string(must(gguf.graph({}))));
    ASSERT_EQ(saved.spec().ropes.size(), gguf.spec().ropes.size());
    for (const Rope& rope : saved.spec().ropes)
      EXPECT_EQ(rope.frequencies, gguf.spec().ropes.front().frequencies);
    EXPECT_EQ(saved.weight_bytes(), gguf.weight_bytes());
    for (const formats::TensorInfo& tensor : gguf.file().tensors()) {
      // A folder holds its vectors in the type of its matrices.
      std::vector<float> expected = weight_values(gguf, tensor.name);
      std::vector<std::byte> rounded(bytes_of(spec.type, std::ssize(expected)));
      quantize(spec.type, expected, rounded.data());
      dequantize(spec.type, rounded.data(), expected);
      EXPECT_TRUE(weight_values(saved, tensor.name) == expected) << tensor.name;
    }
  }
}

// The frequencies and magnitudes are those of transformers 5.17, for heads of 16 values.
TEST_F(HfFolder, RopeScalingMatchesTransformersInBothSpellings) {
  const std::string original = R"(, "original_max_position_embeddings": 64)";
  const std::vector yarn = {1.0,        0.3448974,   0.1057371,   0.02431231,
                            0.01118034, 0.005141428, 0.002364354, 0.00108728};
  const std::tuple<std::string, std::vector<double>, double> cases[] = {
      {R"("linear", "factor": 4)",
       {0.25, 0.1149658, 0.05286856, 0.02431231, 0.01118034, 0.005141428, 0.002364354, 0.00108728},
       1},
      {R"("llama3", "factor": 8.0, "low_freq_factor": 1.0, "high_freq_factor": 4.0)" + original,
       {1.0, 0.4598633, 0.09761663, 0.01215616, 0.00559017, 0.002570714, 0.001182177, 0.0005436398},
       1},
      {R"("yarn", "factor": 4.0)" + original, yarn, 1.1386294},
      {R"("yarn", "factor": 4.0, "mscale": 1.5, "mscale_all_dim": 0.5)" + original, yarn, 1.1296433},
      {R"("yarn", "factor": 4, "beta_fast": 8, "beta_slow": 2, "truncate": false, "attention_factor": 1.3)" +
           original,
       {1.0, 0.3266951, 0.06135855, 0.02431231, 0.01118034, 0.005141428, 0.002364354, 0.00108728},
       1.3}};
  for (const auto& [settings, frequencies, magnitude] : cases) {
    for (const char* start :
         {R"("rope_theta": 500, "rope_scaling": {"type": )",
          R"("rope_scaling": null, "rope_parameters": {"rope_theta": 500.0, "rope_type": )"}) {
      const Model model = must(with_config(start + settings + "}", {.layers = 1}));
      const std::vector<float> found = weight_values(model, "rope.frequencies");
      ASSERT_EQ(found.size(), frequencies.size());
      for (std::size_t i = 0; i < found.size(); ++i)
        EXPECT_NEAR(found[i] / frequencies[i], 1, 1e-6) << settings;
      EXPECT_NEAR(model.spec().ropes.at(0).magnitude, magnitude, 1e-6) << settings;
    }
  }
}

TEST_F(HfFolder, MistralRunsAsLlamaWithAWindow) {
  const auto sizes = [&](const std::string& window) {
    const ModelSpec model =
        must(with_config(R"("model_type": "mistral", "max_position_embeddings": 8192)" + window)).spec();
    return std::pair(static_cast<int>(model.context_length),
                     static_cast<int>(model.first<AttentionSpec>()->window));
  };
  EXPECT_EQ(sizes(R"(, "sliding_window": null)"), std::pair(8192, 0));
  EXPECT_EQ(sizes(R"(, "sliding_window": 100)"), std::pair(8192, 100));
  EXPECT_EQ(sizes(""), std::pair(8192, 4096));
}

TEST_F(HfFolder, ATiedMatrixMayBeSavedUnderEitherName) {
  EXPECT_TRUE(
      fails_with(with_config(R"("tie_word_embeddings": false)"), kBadData, {"lm_head.weight is missing"}));
  const Model differing = must(with_config(R"("tie_word_embeddings": true)", {.tied = false}));
  const formats::TensorInfo* head = differing.file().find("output.weight");
  ASSERT_NE(head, nullptr);

  const auto text_of = [](const formats::TensorInfo* tensor) {
    return std::string(reinterpret_cast<const char*>(tensor->stored.bytes.data()), tensor->bytes);
  };
  replace("model.safetensors", text_of(head), text_of(differing.file().find("token_embd.weight")));
  EXPECT_EQ(must(load_model(dir.path())).file().find("output.weight"), nullptr);

  test::write_hf_model(dir.path());
  replace("model.safetensors", R"("model.embed_tokens.weight")", R"("lm_head.weight"           )");
  EXPECT_NE(must(load_model(dir.path())).file().find("token_embd.weight"), nullptr);
}

TEST_F(HfFolder, WhatKeelDoesNotRunIsRefusedFromTheConfigAlone) {
  expect_refusal(R"("model_type": "mamba")", "architecture 'mamba'");
  expect_refusal(R"("quantization_config": {"quant_method": "bitsandbytes"})", "bitsandbytes");
  expect_refusal(R"("text_config": {"quantization_config": {"quant_method": "awq", "version": "GEMV"}})",
                 "GEMV");
  expect_refusal(R"("quantization": {"bits": 4, "group_size": 64})", "group_size");
  expect_refusal(R"("quantization_config": {"quant_method": "gptq", "dynamic": {"+:a": {"bits": 8}}})",
                 "dynamic");
  expect_refusal(
      R"("quantization_config": {"quant_method": "compressed-tensors", "transform_config": {"a": 1}})",
      "transform_config");
  expect_refusal(R"("architectures": ["LlamaForSequenceClassification"])", "does not generate text");
  expect_refusal(R"("hidden_act": "relu")", "hidden_act is relu");
  expect_refusal(R"("partial_rotary_factor": 0.5)", "partial");
  expect_refusal(R"("rope_scaling": {"type": "dynamic", "factor": 2})", "dynamic");
  expect_refusal(R"("rope_parameters": {"full_attention": {"rope_theta": 5}})", "full_attention");
  expect_refusal(R"("activation_function": "gelu")", "activation_function", {.architecture = "gpt2"});
  expect_refusal(R"("scale_attn_by_inverse_layer_idx": true)", "scale per layer", {.architecture = "gpt2"});
}

TEST_F(HfFolder, AConfigThatDoesNotFitIsNamed) {
  EXPECT_TRUE(fails_with(with_config(R"("num_attention_heads": 0)"), kBadData, {"num_attention_heads is 0"}));
  EXPECT_TRUE(fails_with(with_config(R"("hidden_size": "64")"), kBadData, {"hidden_size"}));
  EXPECT_TRUE(
      fails_with(with_config(R"("vocab_size": 1000000000)"), kBadData, {"wrong shape", "vocab_size"}));
  EXPECT_TRUE(fails_with(with_config(R"("head_dim": 6)"), kBadData, {"attn_q.weight has the wrong shape"}));
  EXPECT_TRUE(fails_with(check_hf_config("[]"), kBadData, {"model_type"}));
}

TEST_F(HfFolder, EachFileMayBeAPlaceholder) {
  for (const char* file : {"config.json", "model.safetensors", "tokenizer.json"}) {
    test::write_hf_model(dir.path(), {.layers = 1});
    const std::pair<std::string, std::string_view> cases[] = {
        {contents(dir / file).substr(0, 100), "truncated"},
        {"", "empty"},
        {"<!doctype html>", "web page"},
        {"version https://git-lfs.github.com/spec/v1\r\noid sha256:ab\r\nsize 9\r\n", "Git LFS"}};
    for (const auto& [text, phrase] : cases) {
      dir.write(file, text);
      EXPECT_TRUE(fails_with(open_model(dir.path()), kBadData, {file, phrase}));
    }
  }
}

TEST_F(HfFolder, OpensWithoutATokenizerAndTakesItsNameFromTheCache) {
  const std::string folder = test::write_hf_model(dir / "models--owner--Tiny-1M/snapshots/0abc");
  fs::remove(folder + "/tokenizer.json");
  const Model model = must(load_model(folder + "/"));
  EXPECT_EQ(must(model.file().metadata().string("tokenizer.ggml.model")), "none");
  EXPECT_EQ(must(model.file().metadata().string("general.name")), "Tiny-1M");
}

TEST_F(HfFolder, OtherFoldersAreExplained) {
  EXPECT_TRUE(fails_with(open_model(dir.path()), kNotFound, {"empty folder"}));
  const Status absent = open_model(dir / "owner/name").status();
  EXPECT_TRUE(fails_with(absent, kNotFound, {"owner/name"}));
  EXPECT_TRUE(absent.message().ends_with("Check the path."));
  EXPECT_EQ(absent.cause(), Cause::kNoLocalModel);
  dir.write("lora/adapter_config.json", "{}");
  EXPECT_TRUE(fails_with(open_model(dir / "lora"), kUnsupported, {"LoRA adapter"}));
  dir.write("quants/config.json", "{}");
  const std::string gguf = dir.write("quants/m-Q8_0.gguf", "");
  EXPECT_TRUE(fails_with(open_model(dir / "quants"), kInvalidArgument, {gguf}));
  dir.write("torch/config.json", "{}");
  EXPECT_TRUE(fails_with(open_model(dir / "torch"), kNotFound, {"model.safetensors is missing"}));
  dir.write("torch/pytorch_model.bin", "PK");
  EXPECT_TRUE(fails_with(open_model(dir / "torch"), kUnsupported, {"pytorch_model.bin", "safetensors"}));

  const std::string folder = test::write_hf_model(dir / "m", {}, 2);
  const std::string shard = folder + "/model-00002-of-00002.safetensors";
  EXPECT_TRUE(fails_with(open_model(shard), kBadData, {"Give the folder"}));
  EXPECT_TRUE(fails_with(open_model(folder + "/config.json"), kBadData, {"Give the folder"}));
  fs::remove(shard);
  EXPECT_TRUE(fails_with(open_model(folder), kNotFound, {"model-00002-of-00002.safetensors is missing"}));
  fs::remove(folder + "/model.safetensors.index.json");
  EXPECT_TRUE(fails_with(open_model(folder), kNotFound, {"index.json"}));
}

}  // namespace
}  // namespace keel::models
