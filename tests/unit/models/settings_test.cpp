// Every setting of a model is applied, known to be harmless, or refused by name.

#include "keel/base/cause.h"
#include "models/vocabulary.h"
#include "models/vocabulary_keys.h"
#include "support/model_fixture.h"

namespace keel::models {
namespace {

using enum StatusCode;
using formats::MetadataValue;
using test::fails_with;
using test::is_ok;
using test::must;

std::vector<std::int64_t> windows_of(const Model& model) {
  std::vector<std::int64_t> windows;
  for (const LayerSpec& layer : model.spec().layers) windows.push_back(layer.find<AttentionSpec>()->window);
  return windows;
}

class GgufKeys : public ModelFixture {
 protected:
  using Keys = std::vector<std::pair<std::string, MetadataValue>>;

  Result<Model> with(const Keys& keys) {
    test::ModelDraft changed = draft;
    for (const auto& [key, value] : keys) changed.metadata.set(key, value);
    return load_model(changed.write(dir / "m.gguf"));
  }

  /// Makes the draft a Gemma 3 with a window.
  void make_gemma3() {
    const formats::Metadata llama = std::exchange(draft.metadata, {});
    for (const auto& [key, value] : llama.entries())
      draft.metadata.set(key.starts_with("llama.") ? "gemma3" + key.substr(5) : key, value);
    draft.metadata.set("general.architecture", "gemma3");
    draft.metadata.set("gemma3.attention.sliding_window", 4);
    for (const std::string layer : {"blk.0.", "blk.1."}) {
      for (const char* norm : {"attn_q_norm", "attn_k_norm"}) draft.fill(layer + norm + ".weight", {16}, 1);
      for (const char* norm : {"post_attention_norm", "post_ffw_norm"})
        draft.fill(layer + norm + ".weight", {64}, 1);
    }
  }

  test::ModelDraft draft = test::generate_model({});
};

TEST_F(GgufKeys, OneThatNothingReadsStopsEveryArchitecture) {
  for (const std::string architecture : {"llama", "granite", "gpt2"}) {
    draft = test::generate_model({.architecture = architecture});
    const std::string key = architecture + ".attention.invented_next_year";
    const Status refusal = with({{key, 3}}).status();
    EXPECT_TRUE(fails_with(refusal, kUnsupported, {key}));
    EXPECT_EQ(refusal.cause(), Cause::kUnreadKey);

    const MetadataOverride dropped{key};
    EXPECT_TRUE(is_ok(Model::create(must(open_model(dir / "m.gguf", {&dropped, 1})))));
  }
}

TEST_F(GgufKeys, AFeatureThatIsOffIsHarmless) {
  const std::tuple<const char*, MetadataValue, MetadataValue> cases[] = {
      {"llama.pooling_type", 0, 4},
      {"llama.expert_group_count", 1, 8},
      {"llama.expert_weights_scale", 1.0F, 2.5F},
      {"llama.expert_gating_func", 1, 2},
      {"llama.logit_scale", 1.0F, 0.25F},
      {"llama.nextn_predict_layers", 0, 1},
      {"llama.attention.rope_pattern", std::vector{1, 1}, std::vector{1, 0}},
      {"llama.attention.key_length_swa", 16, 32},
      {"llama.rope.dimension_count_swa", 16, 8},
      {"llama.embedding_length_out", 64, 32}};
  for (const auto& [key, off, on] : cases) {
    EXPECT_TRUE(is_ok(with({{key, off}}))) << key;
    EXPECT_TRUE(fails_with(with({{key, on}}), kUnsupported, {key}));
  }
}

TEST_F(GgufKeys, SomeMatterOnlyInCombination) {
  const Keys::value_type yarn = {"llama.rope.scaling.type", "yarn"};
  const Keys::value_type no_ramp = {"llama.rope.scaling.yarn_ext_factor", 0.0F};
  EXPECT_TRUE(is_ok(with({no_ramp})));
  EXPECT_TRUE(fails_with(with({yarn, no_ramp}), kUnsupported, {"yarn_ext_factor"}));

  const Keys::value_type second_base = {"llama.rope.freq_base_swa", 77.0F};
  EXPECT_TRUE(is_ok(with({second_base})));
  EXPECT_TRUE(fails_with(with({{"llama.attention.sliding_window", 4}, second_base}), kUnsupported,
                         {"freq_base_swa"}));
}

TEST_F(GgufKeys, DescriptionsAreHarmlessButARotationIsNot) {
  EXPECT_TRUE(is_ok(with({{"llama.vocab_size", 300},
                          {"llama.tensor_data_layout", "Meta AI original pth"},
                          {"llama.rope.scaling.original_context_length", 0},
                          {"llama.ssm.conv_kernel", 4},
                          {"llama.expert_shared_feed_forward_length", 64},
                          {"quantize.imatrix.file", "x"},
                          {"somebody.quantized_on", "Monday"}})));
  EXPECT_TRUE(fails_with(with({{"prism.hadamard.version", 3}}), kUnsupported, {"prism.hadamard.version"}));
}

TEST_F(GgufKeys, YarnsFactorReplacesTheMagnitudeUnlessItIsItsInverse) {
  for (const auto& [stated, magnitude] : {std::pair{1.3F, 1.3}, {0.87824885F, 1.1386294}}) {
    const Model model = must(with({{"llama.rope.scaling.type", "yarn"},
                                   {"llama.rope.scaling.factor", 4.0F},
                                   {"llama.rope.scaling.yarn_attn_factor", stated}}));
    EXPECT_NEAR(model.spec().ropes.at(0).magnitude, magnitude, 1e-6);
  }
}

TEST_F(GgufKeys, AWindowPatternMayBeIntegers) {
  const Model model = must(with({{"llama.attention.sliding_window", 4},
                                 {"llama.attention.sliding_window_pattern", std::vector{0, 1}}}));
  EXPECT_EQ(windows_of(model), (std::vector<std::int64_t>{0, 4}));
}

TEST_F(GgufKeys, OllamasGemma3IsNamed) {
  make_gemma3();
  EXPECT_TRUE(is_ok(with({})));
  EXPECT_TRUE(fails_with(with({{"gemma3.rope.global.freq_base", 1e6F}}), kUnsupported, {"ollama"}));
  draft.metadata.erase("gemma3.attention.layer_norm_rms_epsilon");
  EXPECT_TRUE(fails_with(with({}), kUnsupported, {"ollama"}));
}

TEST_F(GgufKeys, AVisionTowerIsSkipped) {
  const Model plain = must(load_model(draft.write(dir / "plain.gguf")));
  draft.fill("v.blk.0.attn_k.bias", {8}, 1);
  draft.fill("mm.mm_soft_emb_norm.weight", {8}, 1);
  const Model model = must(with({{"llama.vision.block_count", 27}}));
  EXPECT_EQ(to_string(must(model.graph({}))), to_string(must(plain.graph({}))));
  EXPECT_EQ(model.parameter_count(), plain.parameter_count());
}

TEST_F(GgufKeys, TheExpertsOfEarlyMixtralAreStackedInOrder) {
  constexpr int kExperts = 11;  // Expert 10 sorts before expert 2 by name.
  for (const std::string layer : {"blk.0.", "blk.1."}) {
    draft.fill(layer + "ffn_gate_inp.weight", {kExperts, 64}, 1);
    for (const char* part : {"ffn_gate", "ffn_up", "ffn_down"}) {
      const std::string name = layer + part;
      const Shape shape = draft.tensor(name + ".weight").type.shape;
      draft.erase(name + ".weight");
      for (int expert = kExperts; expert-- > 0;)
        draft.fill(name + "." + std::to_string(expert) + ".weight", shape, static_cast<float>(expert + 1));
    }
  }
  const Keys experts = {{"llama.expert_count", kExperts}, {"llama.expert_used_count", 2}};
  const std::vector<float> values = weight_values(must(with(experts)), "blk.1.ffn_up_exps.weight");
  for (std::size_t expert = 0; expert < kExperts; ++expert)
    EXPECT_EQ(values.at(expert * 96 * 64), expert + 1);

  draft.erase("blk.0.ffn_down.4.weight");
  EXPECT_TRUE(fails_with(with(experts), kBadData, {"expert 4 of tensor blk.0.ffn_down_exps"}));
}

TEST_F(GgufKeys, TheTokenizersAreAppliedOrRefused) {
  for (const char* key : {"tokenizer.ggml.normalizer.lowercase", "tokenizer.ggml.add_space_prefix"}) {
    EXPECT_TRUE(is_ok(load_tokenizer(must(with({{key, false}})).file().metadata())));
    EXPECT_TRUE(fails_with(load_tokenizer(must(with({{key, true}})).file().metadata()), kUnsupported, {key}));
  }
  draft.metadata.set("tokenizer.ggml.normalizer.nfc", true);
  draft.metadata.set(vocabulary_keys::kEndTokens, std::vector{7});
  const text::Tokenizer tokenizer = must(load_tokenizer(draft.metadata));
  EXPECT_EQ(must(tokenizer.encode("e\u0301")), must(tokenizer.encode("\u00e9")));
  EXPECT_TRUE(tokenizer.ends_generation(7));
}

TEST_F(GgufKeys, APreTokenizerIsNeverGuessed) {
  draft.metadata.erase(vocabulary_keys::kPre);
  const Status refusal = load_tokenizer(draft.metadata).status();
  EXPECT_TRUE(fails_with(refusal, kUnsupported, {"pre-tokenizer", "llama3"}));
  EXPECT_EQ(refusal.cause(), Cause::kNoPreTokenizer);
}

class FolderFields : public ModelFixture {
 protected:
  /// Loads a folder in whose config.json these members win.
  Result<Model> with_config(const std::string& members, const test::ModelSpec& spec = {}) {
    std::string config = contents(test::write_hf_model(dir.path(), spec) + "/config.json");
    dir.write("config.json", config.insert(config.rfind('}'), ", " + members));
    return load_model(dir.path());
  }

  Result<formats::Metadata> with_file(std::string_view name, const std::string& members) {
    test::write_hf_model(dir.path());
    dir.write(name, "{" + members + "}");
    KEEL_ASSIGN(const Model model, load_model(dir.path()));
    return model.file().metadata();
  }
};

TEST_F(FolderFields, MistralFollowsItsLayerTypes) {
  const std::string types = R"("sliding_window": 4, "layer_types": ["full_attention", "sliding_attention"])";
  for (const std::string type : {"mistral", "ministral"}) {
    EXPECT_EQ(windows_of(must(with_config(types + R"(, "model_type": ")" + type + '"'))),
              (std::vector<std::int64_t>{0, 4}));
  }
  EXPECT_TRUE(fails_with(with_config(types), kUnsupported, {"layer_types"}));
  EXPECT_TRUE(is_ok(with_config(R"("layer_types": ["full_attention", "full_attention"])")));
}

TEST_F(FolderFields, ThoseOfEveryClassAreRefusedAndExtrasAreNot) {
  EXPECT_TRUE(
      is_ok(with_config(R"("is_causal": true, "unsloth_fixed": true, "transformers.js_config": {"a": 1},
                                   "rope_scaling": {"type": "linear", "factor": 2, "finetuned": true, "x": null})")));
  for (const auto& [members, name] :
       {std::pair{R"("is_causal": false)", "is_causal"},
        {R"("per_layer_config": {"1": {"sliding_window": 2}})", "per_layer_config"},
        {R"("rope_scaling": {"type": "linear", "factor": 2, "alpha": 1000})", "alpha"},
        {R"("rope_parameters": {"llama_4_scaling_beta": 0.1})", "llama_4_scaling_beta"}})
    EXPECT_TRUE(fails_with(with_config(members), kUnsupported, {name}));
  EXPECT_TRUE(fails_with(with_config(R"("attention_bias": false)", {.biases = true}), kUnsupported,
                         {"attention_bias"}));
}

TEST_F(FolderFields, Gpt2PrefersTheUsualNames) {
  EXPECT_EQ(must(with_config(R"("num_attention_heads": 8)", {.architecture = "gpt2"}))
                .spec()
                .first<AttentionSpec>()
                ->heads,
            8);
}

TEST_F(FolderFields, GenerationSettingsAreApplied) {
  const formats::Metadata sampled =
      must(with_file("generation_config.json", R"("temperature": 0.5, "top_k": 20)"));
  EXPECT_EQ(must(sampled.real("general.sampling.temp")), 0.5);
  EXPECT_EQ(must(sampled.integer("general.sampling.top_k")), 20);

  const formats::Metadata keys = must(with_file("generation_config.json", R"(
      "do_sample": false, "temperature": 0.6, "typical_p": 0.5, "repetition_penalty": 1.25, "max_new_tokens": 9,
      "suppress_tokens": [5], "bad_words_ids": [[6], [299]], "eos_token_id": [299, 10, 11, 12], "num_beams": 1,
      "stop_strings": ["<|bos|>"])"));
  EXPECT_EQ(must(keys.real("general.sampling.temp")), 0);
  EXPECT_EQ(must(keys.real("general.sampling.penalty_repeat")), 1.25);
  EXPECT_EQ(must(keys.integer("general.sampling.penalty_last_n")), 256);
  EXPECT_EQ(must(keys.integers(vocabulary_keys::kSuppressedTokens)), (std::vector{5, 6}));
  const text::Tokenizer tokenizer = must(load_tokenizer(keys));
  EXPECT_TRUE(std::ranges::equal(tokenizer.end_tokens(), std::vector{10, 11, 12, 298, 299}));
}

TEST_F(FolderFields, OtherGenerationSettingsAreRefused) {
  for (const std::string member :
       {R"("num_beams": 4)", R"("no_repeat_ngram_size": 3)", R"("begin_suppress_tokens": [1])",
        R"("typical_p": 0.5)", R"("bad_words_ids": [[1, 2]])", R"("sequence_bias": [[[1], -2.0]])",
        R"("min_new_tokens": 5)", R"("stop_strings": ["The end"])", R"("forced_bos_token_id": 0)"}) {
    const std::string name = member.substr(1, member.find('"', 1) - 1);
    EXPECT_TRUE(fails_with(with_file("generation_config.json", member), kUnsupported,
                           {"generation_config.json", name}));
  }
}

TEST_F(FolderFields, TheTokenizersConfigIsAppliedOrRefused) {
  EXPECT_TRUE(fails_with(with_file("tokenizer_config.json", R"("split_special_tokens": true)"), kUnsupported,
                         {"split_special_tokens"}));
  EXPECT_TRUE(fails_with(
      with_file("tokenizer_config.json", R"("tokenizer_class": "GPT2Tokenizer", "add_prefix_space": true)"),
      kUnsupported, {"add_prefix_space"}));
  const auto letters = [&](const std::string& members) {
    const formats::Metadata keys = must(with_file("tokenizer_config.json", members));
    const std::string word = must(keys.strings(vocabulary_keys::kTokens))[256];
    return must(must(load_tokenizer(keys)).encode(word)).size();
  };
  EXPECT_EQ(letters(""), 1);
  EXPECT_EQ(letters(R"("pad_token": "e")"), 2);  // The first word of the vocabulary is "ee".
}

}  // namespace
}  // namespace keel::models
