#include <gtest/gtest.h>

#include <map>

#include "base/json.h"
#include "base/strings.h"
#include "models/hf/tokenizer.h"
#include "models/vocabulary.h"
#include "models/vocabulary_keys.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"
#include "tokenizer/pre_tokenizers.h"

namespace keel::models {
namespace {

namespace keys = vocabulary_keys;
using formats::Metadata;
using test::fails_with;
using test::must;

/// The members of tokenizer.json, as JSON. Those that start with "model." go into the model, and
/// those with another dot are whole files.
using Parts = std::map<std::string, std::string>;

const Parts byte_level = {
    {"pre_tokenizer", R"({"type": "ByteLevel", "add_prefix_space": false})"},
    {"added_tokens", R"([{"id": 5, "content": "<b>", "special": true}, {"id": 6, "content": "<think>"},
                         {"id": 7, "content": "<|tool|>", "special": false}])"},
    {"model.vocab", R"({"a": 0, "b": 1, "Ġ": 2, "ab": 3, "Ġab": 4})"},
    {"model.merges", R"(["a b", "Ġ ab"])"},
};

const Parts sentencepiece_parts = {
    {"normalizer", R"({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"},
                       {"type": "Replace", "pattern": {"String": " "}, "content": "▁"}]})"},
    {"added_tokens",
     R"([{"id": 0, "content": "<unk>", "special": true}, {"id": 1, "content": "<s>", "special": true}])"},
    {"model.type", R"("BPE")"},
    {"model.byte_fallback", "true"},
    {"model.unk_token", R"("<unk>")"},
    {"model.vocab", R"({"<unk>": 0, "<s>": 1, "<0x0A>": 2, "▁": 3, "a": 4, "b": 5, "▁a": 6, "ab": 7})"},
    {"model.merges", R"([["a", "b"], ["▁", "a"]])"},
};

Result<Metadata> imported(const Parts& base, Parts changes = {}, std::size_t vocab_size = 10) {
  changes.insert(base.begin(), base.end());
  const test::TempDir folder;
  std::string top;
  std::string model = R"("dummy": 0)";
  for (const auto& [key, value] : changes) {
    if (key.starts_with("model.")) {
      model.append(", \"").append(key.substr(6)).append("\": ").append(value);
    } else if (key.find('.') != std::string::npos) {
      folder.write(key, value);
    } else {
      top.append("\"").append(key).append("\": ").append(value).append(", ");
    }
  }
  folder.write("tokenizer.json", "{" + top + R"("model": {)" + model + "}}");
  Metadata metadata;
  KEEL_TRY(import_hf_tokenizer(folder.path(), vocab_size, metadata));
  return metadata;
}

std::vector<text::TokenId> encode(const Result<Metadata>& metadata, std::string_view text) {
  return must(must(load_tokenizer(must(metadata))).encode(text));
}

std::string before_byte_level(const std::string& step, const std::string& use_regex) {
  return R"({"type": "Sequence", "pretokenizers": [)" + step +
         R"(, {"type": "ByteLevel", "add_prefix_space": false, "use_regex": )" + use_regex + "}]}";
}

std::string split_on_words(const std::string& digits, const std::string& behavior = R"("Isolated")") {
  return before_byte_level(
      R"({"type": "Split", "pattern": {"Regex": "(?i:'s|'t|'re|'ve|'m|'ll|'d))"
      R"(|[^\\r\\n\\p{L}\\p{N}]?\\p{L}+|\\p{N})" +
          digits + R"(| ?[^\\s\\p{L}\\p{N}]+[\\r\\n]*|\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"}, "behavior": )" +
          behavior + "}",
      "false");
}

std::string template_adding(const std::string& id) {
  return R"({"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "x"}}, {"Sequence": {"id": "A"}}],
             "special_tokens": {"x": {"ids": [)" +
         id + "]}}}";
}

TEST(HfTokenizer, TypesAndPadsTheTokens) {
  const Metadata metadata = must(imported(
      byte_level,
      {{"tokenizer_config.json", R"({"added_tokens_decoder": {"9": {"content": "<late>", "special": true},
                                                                         "10": {"content": "<beyond>"}}})"}}));
  EXPECT_EQ(must(metadata.integers(keys::kTypes)), (std::vector{1, 1, 1, 1, 1, 3, 4, 3, 5, 3}));
  EXPECT_EQ(must(metadata.strings(keys::kTokens))[8], "[PAD8]");
  EXPECT_EQ(encode(metadata, "ab ab<think>ba"), (std::vector{3, 4, 6, 1, 0}));
}

TEST(HfTokenizer, TheConfigAddsTokensAndChangesTheirFlags) {
  const Parts parts = {
      {"added_tokens", R"([{"id": 5, "content": "<r>"}])"},
      {"tokenizer_config.json", R"({"additional_special_tokens": ["<new>"], "pad_token": "[PAD]",
                          "added_tokens_decoder": {"5": {"content": "<r>", "rstrip": true}}})"}};
  EXPECT_EQ(encode(imported(byte_level, parts), "<r> a<new>[PAD]"), (std::vector{5, 0, 7, 6}));
}

TEST(HfTokenizer, ComposesCharactersIfItNormalizes) {
  Parts parts = {{"model.vocab", R"({"e": 0, "Ã": 1, "©": 2, "Ì": 3, "ģ": 4})"}, {"model.merges", "[]"}};
  EXPECT_EQ(encode(imported(byte_level, parts), "e\u0301"), (std::vector{0, 3, 4}));
  parts["normalizer"] = R"({"type": "NFC"})";
  EXPECT_EQ(encode(imported(byte_level, parts), "e\u0301<b>\u00e9"), (std::vector{1, 2, 5, 1, 2}));
}

TEST(HfTokenizer, AnAddedTokenMayTakeTheSpaceOnEitherSide) {
  const Parts parts = {
      {"added_tokens",
       R"([{"id": 5, "content": "<l>", "lstrip": true}, {"id": 6, "content": "<r>", "rstrip": true}])"}};
  EXPECT_EQ(encode(imported(byte_level, parts), "a  <l> a <r>  <l>"), (std::vector{0, 5, 2, 0, 2, 6, 5}));
}

TEST(HfTokenizer, FollowsIgnoreMergesWhateverThePatternsName) {
  const std::string pattern = json_string(must(text::find_pre_tokenizer("tekken"))->patterns.front());
  Parts parts = {
      {"pre_tokenizer",
       before_byte_level(
           R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" + pattern + "}}", "false")},
      {"model.merges", "[]"}};
  EXPECT_EQ(encode(imported(byte_level, parts), "ab"), (std::vector{0, 1}));
  parts["model.ignore_merges"] = "true";
  EXPECT_EQ(encode(imported(byte_level, parts), "ab"), std::vector{3});
}

TEST(HfTokenizer, TheTagThatEndsStruckTextEndsNothingElse) {
  const auto ends = [](const std::string& special) {
    const Parts parts = {{"added_tokens", R"([{"id": 5, "content": "</s>", "special": )" + special + "}]"}};
    return must(load_tokenizer(must(imported(byte_level, parts)))).ends_generation(5);
  };
  EXPECT_FALSE(ends("false"));
  EXPECT_TRUE(ends("true"));
}

TEST(HfTokenizer, LlamasClassFollowsItsConfig) {
  const auto tokens = [](const std::string& members, const std::string& model_type = "llama") {
    return encode(
        imported(sentencepiece_parts,
                 {{"config.json", R"({"model_type": ")" + model_type + "\"}"},
                  {"tokenizer_config.json", R"({"tokenizer_class": "LlamaTokenizer", )" + members + "}"}}),
        "a<s>a");
  };
  EXPECT_EQ(tokens(R"("legacy": true)"), (std::vector{6, 1, 6}));
  EXPECT_EQ(tokens(R"("legacy": false)"), (std::vector{6, 1, 4}));
  EXPECT_EQ(tokens(R"("add_prefix_space": false)"), (std::vector{4, 1, 4}));
  EXPECT_EQ(tokens(R"("legacy": false)", "phi3"), (std::vector{6, 1, 6}));
}

TEST(HfTokenizer, TakesMergesAsStringsOrPairs) {
  const Metadata pairs = must(imported(byte_level, {{"model.merges", R"([["a", "b"], ["Ġ", "ab"]])"}}));
  EXPECT_TRUE(*pairs.find(keys::kMerges) == *must(imported(byte_level)).find(keys::kMerges));
}

TEST(HfTokenizer, NamesThePreTokenizerByItsPatterns) {
  const auto name = [](const std::string& pre_tokenizer, const std::string& ignore_merges = "false") {
    const Metadata metadata = must(
        imported(byte_level, {{"pre_tokenizer", pre_tokenizer}, {"model.ignore_merges", ignore_merges}}));
    return std::string(must(metadata.string(keys::kPre)));
  };
  EXPECT_EQ(name(byte_level.at("pre_tokenizer")), "gpt-2");
  EXPECT_EQ(name(before_byte_level(R"({"type": "Digits", "individual_digits": true})", "true")), "smollm");
  EXPECT_EQ(name(split_on_words("{1,3}"), "true"), "llama-bpe");
  EXPECT_EQ(name(split_on_words("{1,3}", R"("Removed", "invert": true)")), "dbrx");
  EXPECT_EQ(name(split_on_words("")), "qwen2");
}

std::string name_of_splits(const std::vector<std::string>& patterns,
                           const std::string& ignore_merges = "false") {
  std::vector<std::string> steps;
  steps.reserve(patterns.size());
  for (const std::string& pattern : patterns)
    steps.push_back(R"({"type": "Split", "behavior": "Isolated", "pattern": {"Regex": )" +
                    json_string(pattern) + "}}");
  const Metadata metadata =
      must(imported(byte_level, {{"pre_tokenizer", before_byte_level(join(steps, ","), "false")},
                                 {"model.ignore_merges", ignore_merges}}));
  return std::string(must(metadata.string(keys::kPre)));
}

TEST(HfTokenizer, KnowsAPatternInItsPublishedSpellings) {
  EXPECT_EQ(name_of_splits({"[\r\n]", R"(\s?\p{L}+)", R"(\s?\p{P}+)", "[一-龥ࠀ-一가-\uD7FF]+", R"(\p{N})"}),
            "deepseek-coder");
  EXPECT_EQ(name_of_splits({R"(\p{N}{1,3})", "[一-龥\u3040-ゟ゠-ヿ]+",
                            "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?"
                            "[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+"}),
            "deepseek-v3");
  EXPECT_EQ(name_of_splits({R"('(?i:[sdmt]|ll|ve|re)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                            R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]|\s+(?!\S)|\s)"},
                           "true"),
            "llama-bpe");
  const std::string gpt4o(must(text::find_pre_tokenizer("gpt-4o"))->patterns.front());
  EXPECT_EQ(name_of_splits({gpt4o}, "true"), "gpt-4o");
  EXPECT_EQ(name_of_splits({gpt4o}), "minimax-m2");
}

TEST(HfTokenizer, OnlyFalconMayCutAfterByteLevel) {
  const auto ending_with = [](const std::string& pattern) {
    return imported(byte_level, {{"pre_tokenizer", R"({"type": "Sequence", "pretokenizers": [
        {"type": "Punctuation", "behavior": "Contiguous"}, {"type": "ByteLevel", "add_prefix_space": false},
        {"type": "Digits"}, {"type": "Split", "behavior": "Isolated", "pattern": {"Regex": ")" +
                                                       pattern + "\"}}]}"}});
  };
  EXPECT_EQ(must(must(ending_with("[0-9][0-9][0-9]")).string(keys::kPre)), "falcon");
  EXPECT_TRUE(fails_with(ending_with("[0-9]"), StatusCode::kUnsupported, {"last pre-tokenizer 'Split'"}));
}

TEST(HfTokenizer, Gemma4KeepsItsMergesAndShowsItsMarkup) {
  Parts parts = {
      {"normalizer", R"({"type": "Replace", "pattern": {"String": " "}, "content": "▁"})"},
      {"pre_tokenizer", R"({"type": "Split", "pattern": {"String": " "}, "behavior": "MergedWithPrevious"})"},
      {"added_tokens", R"([{"id": 0, "content": "<bos>", "special": true},
                           {"id": 1, "content": "<|turn>", "special": true},
                           {"id": 8, "content": "<|\"|>", "special": true},
                           {"id": 9, "content": "<|tool_call>", "special": true}])"},
      {"tokenizer_config.json", R"({"bos_token": "<bos>", "escape_token": "<|\"|>"})"},
      {"model.vocab",
       R"({"<bos>": 0, "<|turn>": 1, "<0x0A>": 2, "▁": 3, "a": 4, "b": 5, "▁a": 6, "ab": 7})"}};
  const Metadata metadata = must(imported(sentencepiece_parts, parts));
  EXPECT_EQ(must(metadata.string(keys::kModel)), "gemma4");
  EXPECT_EQ(must(metadata.strings(keys::kMerges))[1], "▁ a");
  EXPECT_EQ(must(metadata.integers(keys::kTypes)), (std::vector{3, 3, 6, 1, 1, 1, 1, 1, 4, 4}));
  EXPECT_EQ(encode(metadata, "a ab a\n<|turn>"), (std::vector{4, 3, 7, 6, 2, 1}));
  parts["post_processor"] = template_adding("0");
  EXPECT_EQ(encode(imported(sentencepiece_parts, parts), "a"), (std::vector{0, 4}));

  parts["model.vocab"] = R"({"<bos>": 0, "<|turn>": 1, "a": 2, "\n": 3, "a\n": 4})";
  parts["model.merges"] = R"([["a", "\n"]])";
  EXPECT_EQ(encode(imported(sentencepiece_parts, parts), "a\n"), (std::vector{0, 4}));
}

TEST(HfTokenizer, ThePostProcessorDecidesOnBos) {
  const Parts::value_type config = {"tokenizer_config.json",
                                    R"({"bos_token": {"content": "<|tool|>"}, "add_bos_token": true})"};
  EXPECT_EQ(encode(imported(byte_level, {{"config.json", R"({"bos_token_id": 5})"}}), "a"), (std::vector{0}));
  EXPECT_EQ(encode(imported(byte_level, {config}), "a"), (std::vector{7, 0}));
  const std::string sequence =
      R"({"type": "Sequence", "processors": [{"type": "ByteLevel"}, )" + template_adding("5") + "]}";
  EXPECT_EQ(encode(imported(byte_level, {config, {"post_processor", sequence}}), "a"), (std::vector{5, 0}));
}

TEST(HfTokenizer, EveryConfiguredEosEndsGeneration) {
  const text::Tokenizer tokenizer = must(load_tokenizer(
      must(imported(byte_level, {{"special_tokens_map.json", R"({"eos_token": "<b>"})"},
                                 {"generation_config.json", R"({"eos_token_id": [7, 5, 6, 99]})"}}))));
  EXPECT_EQ(tokenizer.eos(), 5);
  EXPECT_EQ(std::vector(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()),
            (std::vector{5, 6, 7}));
}

TEST(HfTokenizer, KeepsChatTemplates) {
  Parts files = {{"tokenizer_config.json", R"({"chat_template": [{"name": "default", "template": "D"},
                                                                 {"name": "tool_use", "template": "T"}]})"}};
  const Metadata listed = must(imported(byte_level, files));
  EXPECT_EQ(must(listed.string(keys::kChatTemplate)), "D");
  EXPECT_EQ(must(listed.string("tokenizer.chat_template.tool_use")), "T");
  files["chat_template.jinja"] = "\xEF\xBB\xBFone\r\ntwo";
  const Metadata from_file = must(imported(byte_level, files));
  EXPECT_EQ(must(from_file.string(keys::kChatTemplate)), "one\ntwo");
}

TEST(HfTokenizer, SentencePieceScoresFollowTheMergesNotTheIds) {
  const Metadata metadata = must(imported(sentencepiece_parts));
  EXPECT_EQ(must(metadata.integers(keys::kTypes)), (std::vector{2, 3, 6, 1, 1, 1, 1, 1, 5, 5}));
  EXPECT_EQ(encode(metadata, "ab a\n"), (std::vector{3, 7, 6, 2}));
}

TEST(HfTokenizer, FollowsEachWayOfPrependingASpace) {
  const auto metaspace = [](const std::string& scheme) {
    return imported(sentencepiece_parts,
                    {{"normalizer", "null"},
                     {"pre_tokenizer",
                      R"({"type": "Metaspace", "replacement": "▁", "split": false, "prepend_scheme": ")" +
                          scheme + "\"}"}});
  };
  EXPECT_EQ(encode(imported(sentencepiece_parts), "a<s>a<s> a"), (std::vector{6, 1, 6, 1, 3, 6}));
  EXPECT_EQ(encode(metaspace("always"), "a<s>a<s> a"), (std::vector{6, 1, 6, 1, 6}));
  EXPECT_EQ(encode(metaspace("first"), "a<s>a<s> a"), (std::vector{6, 1, 4, 1, 6}));
  EXPECT_EQ(encode(metaspace("never"), "a<s>a<s> a"), (std::vector{4, 1, 4, 1, 6}));
}

TEST(HfTokenizer, RefusesByNameWhatWouldChangeTheIds) {
  const auto refused = [](const Parts& base, const std::string& key, const std::string& value,
                          std::string_view name) {
    return fails_with(imported(base, {{key, value}}), StatusCode::kUnsupported, {"tokenizer.json", name});
  };
  EXPECT_TRUE(refused(byte_level, "normalizer", R"({"type": "NFKD"})", "normalizer 'NFKD'"));
  EXPECT_TRUE(refused(byte_level, "model.type", R"("WordLevel")", "'WordLevel'"));
  EXPECT_TRUE(refused(byte_level, "model.dropout", "0.1", "dropout"));
  EXPECT_TRUE(refused(byte_level, "model.end_of_word_suffix", R"("</w>")", "end_of_word_suffix"));
  EXPECT_TRUE(refused(byte_level, "model.ignore_merges", "true", "ignore_merges true"));
  EXPECT_TRUE(refused(byte_level, "model.unk_token", R"("<b>")", "unk_token"));
  EXPECT_TRUE(refused(byte_level, "pre_tokenizer", R"({"type": "ByteLevel"})", "add_prefix_space"));
  EXPECT_TRUE(refused(byte_level, "pre_tokenizer", split_on_words("{2}"), R"(\p{N}{2})"));
  EXPECT_TRUE(refused(byte_level, "pre_tokenizer", split_on_words("", R"("Contiguous")"), "Contiguous"));
  EXPECT_TRUE(refused(byte_level, "post_processor", R"({"type": "BertProcessing"})", "BertProcessing"));
  EXPECT_TRUE(refused(byte_level, "post_processor", template_adding("5, 6"), "template"));
  EXPECT_TRUE(refused(byte_level, "added_tokens", R"([{"id": 5, "content": "<m>", "single_word": true}])",
                      "single_word"));
  EXPECT_TRUE(refused(sentencepiece_parts, "normalizer", R"({"type": "Lowercase"})", "Lowercase"));
  EXPECT_TRUE(refused(sentencepiece_parts, "pre_tokenizer", R"({"type": "Whitespace"})", "Whitespace"));
  EXPECT_TRUE(refused(sentencepiece_parts, "model.byte_fallback", "false", "byte_fallback"));
}

TEST(HfTokenizer, NamesTheDamage) {
  const auto damaged = [](const std::string& key, const std::string& value, std::string_view phrase) {
    return fails_with(imported(sentencepiece_parts, {{key, value}}), StatusCode::kBadData, {phrase});
  };
  EXPECT_TRUE(fails_with(imported(byte_level, {}, 4), StatusCode::kBadData, {"id 4", "4 tokens"}));
  EXPECT_TRUE(damaged("model.vocab", R"({"a": -1})", "id -1"));
  EXPECT_TRUE(damaged("model.vocab", R"({"a": 0, "b": 0})", "two tokens have id 0"));
  EXPECT_TRUE(damaged("model.merges", "[7]", "not a pair"));
  EXPECT_TRUE(damaged("model.merges", R"(["b a"])", "does not make a token"));
  EXPECT_TRUE(damaged("added_tokens", R"([{"id": 1}])", "id and content"));
  EXPECT_TRUE(damaged("post_processor", template_adding("10"), "adds id 10"));
  EXPECT_TRUE(damaged("tokenizer_config.json", "{", "tokenizer_config.json"));

  Metadata metadata;
  EXPECT_TRUE(fails_with(import_hf_tokenizer(test::TempDir().path(), 10, metadata), StatusCode::kNotFound,
                         {"tokenizer.json is missing", "save_pretrained"}));
}

}  // namespace
}  // namespace keel::models
