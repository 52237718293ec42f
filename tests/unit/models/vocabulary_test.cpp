#include "models/vocabulary.h"

#include <gtest/gtest.h>

#include <filesystem>
#include <iterator>
#include <sstream>

#include "formats/gguf/reader.h"
#include "models/vocabulary_keys.h"
#include "os/files.h"
#include "support/paths.h"
#include "support/status_checks.h"

namespace keel::models {
namespace {

namespace keys = vocabulary_keys;
using formats::Metadata;
using formats::MetadataValue;
using test::fails_with;
using test::must;
using Strings = std::vector<std::string>;

class PublishedVectors : public ::testing::TestWithParam<const char*> {};

TEST_P(PublishedVectors, GiveTheSameIds) {
  const std::string path = test::source_path("../shared/data/vocab/ggml-vocab-") + GetParam() + ".gguf";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  const text::Tokenizer tokenizer = must(load_tokenizer(must(formats::open_gguf(path)).metadata()));
  const std::string inputs = must(read_file(path + ".inp", 1 << 20));
  std::istringstream outputs(must(read_file(path + ".out", 1 << 20)));

  constexpr std::string_view kSeparator = "\n__ggml_vocab_test__\n";
  int cases = 0;
  for (std::size_t begin = 0, end = 0; (end = inputs.find(kSeparator, begin)) != std::string::npos; ++cases) {
    const std::string text = inputs.substr(begin, end - begin);
    begin = end + kSeparator.size();
    std::string line;
    ASSERT_TRUE(std::getline(outputs, line));
    std::istringstream numbers(line);
    const std::vector<text::TokenId> expected(std::istream_iterator<text::TokenId>(numbers), {});
    EXPECT_EQ(must(tokenizer.encode(text, {.add_bos = false, .parse_special = false})), expected) << text;
    EXPECT_EQ(tokenizer.decode(expected), text);
  }
  EXPECT_GT(cases, 40);
}

TEST_P(PublishedVectors, AreRecognisedWithoutTheNameOfTheirPreTokenizer) {
  const std::string path = test::source_path("../shared/data/vocab/ggml-vocab-") + GetParam() + ".gguf";
  if (!std::filesystem::exists(path)) GTEST_SKIP() << path << " is absent";
  Metadata metadata = must(formats::open_gguf(path)).metadata();
  const std::string text = must(read_file(path + ".inp", 1 << 20));
  const std::vector<text::TokenId> expected = must(must(load_tokenizer(metadata)).encode(text));
  metadata.erase(keys::kPre);
  EXPECT_EQ(must(must(load_tokenizer(metadata)).encode(text)), expected);
}

INSTANTIATE_TEST_SUITE_P(, PublishedVectors,
                         ::testing::Values("gpt-2", "llama-spm", "phi-3", "refact", "starcoder"));

Metadata sentencepiece() {
  Metadata metadata;
  metadata.set(keys::kModel, "llama");
  metadata.set(keys::kTokens, Strings{"<unk>", "<s>", "</s>", "▁", "a", "<x>"});
  metadata.set(keys::kTypes, std::vector{2, 3, 3, 1, 1, 3});
  return metadata;
}

Metadata bpe() {
  Metadata metadata;
  metadata.set(keys::kModel, "gpt2");
  metadata.set(keys::kPre, "gpt-2");
  metadata.set(keys::kTokens, Strings{"a", "b", "ab"});
  metadata.set(keys::kMerges, Strings{"a b"});
  return metadata;
}

Metadata with(Metadata metadata, std::string_view key, MetadataValue value) {
  metadata.set(key, std::move(value));
  return metadata;
}

std::vector<text::TokenId> encode(const Metadata& metadata, std::string_view text) {
  return must(must(load_tokenizer(metadata)).encode(text));
}

TEST(LoadTokenizer, SentencePieceHasDefaultsThatKeysOverride) {
  EXPECT_EQ(encode(sentencepiece(), "az"), (std::vector{1, 3, 4, 0}));
  EXPECT_EQ(encode(with(sentencepiece(), keys::kAddBos, false), "a"), (std::vector{3, 4}));
  EXPECT_EQ(encode(with(sentencepiece(), keys::kAddEos, true), "a"), (std::vector{1, 3, 4, 2}));
  EXPECT_EQ(encode(with(sentencepiece(), keys::kAddSpacePrefix, false), "a"), (std::vector{1, 4}));
  EXPECT_EQ(encode(with(sentencepiece(), "general.name", "My Phi-3"), "<x>  a"), (std::vector{1, 5, 3, 4}));
  EXPECT_TRUE(must(load_tokenizer(with(sentencepiece(), keys::kEot, 5U))).ends_generation(5));
}

TEST(LoadTokenizer, ThePreTokenizerDecidesOnBos) {
  const Metadata metadata = with(bpe(), keys::kBos, 1U);
  EXPECT_EQ(encode(metadata, "ab"), (std::vector{2}));
  EXPECT_EQ(encode(with(metadata, keys::kPre, "llama-bpe"), "ab"), (std::vector{1, 2}));
}

TEST(LoadTokenizer, Gemma4GetsItsBosEvenIfTheFileDeniesIt) {
  Metadata metadata = with(with(bpe(), keys::kModel, "gemma4"), keys::kBos, 4U);
  metadata.set(keys::kTokens, Strings{"a", "b", "ab", "▁", "<bos>"});
  EXPECT_EQ(encode(metadata, "ab a"), (std::vector{4, 2, 3, 0}));
  metadata.set(keys::kAddBos, false);
  EXPECT_EQ(encode(metadata, "ab"), (std::vector{4, 2}));
  EXPECT_EQ(encode(with(metadata, keys::kOmitsBos, true), "ab"), std::vector{2});
  EXPECT_TRUE(fails_with(load_tokenizer(with(metadata, keys::kAddSpacePrefix, true)),
                         StatusCode::kUnsupported, {"add_space_prefix"}));
  metadata.erase(keys::kMerges);
  EXPECT_TRUE(fails_with(load_tokenizer(metadata), StatusCode::kBadData, {keys::kMerges}));
}

TEST(LoadTokenizer, AStrayIdIsAnErrorOnlyIfItWouldBeInserted) {
  EXPECT_EQ(must(load_tokenizer(with(bpe(), keys::kBos, 77U))).bos(), text::kNoToken);
  EXPECT_TRUE(fails_with(load_tokenizer(with(sentencepiece(), keys::kBos, 77U)), StatusCode::kBadData,
                         {"bos_token_id is 77", "6 tokens", "convert the model again"}));
}

TEST(LoadTokenizer, NamesWhatItCannotUse) {
  const auto refused = [](std::string_view key, const MetadataValue& value, StatusCode code,
                          std::string_view phrase) {
    return fails_with(load_tokenizer(with(bpe(), key, value)), code, {phrase});
  };
  EXPECT_TRUE(fails_with(load_tokenizer({}), StatusCode::kNotFound, {"no tokenizer"}));
  EXPECT_TRUE(refused(keys::kModel, "rwkv", StatusCode::kUnsupported, "'rwkv'"));
  EXPECT_TRUE(refused(keys::kPre, "novel", StatusCode::kUnsupported, "pre-tokenizer 'novel'"));
  EXPECT_TRUE(refused(keys::kTokens, std::vector{1, 2}, StatusCode::kBadData, keys::kTokens));
  EXPECT_TRUE(refused(keys::kTypes, std::vector{1, 1}, StatusCode::kBadData, "3 tokens but 2"));
  EXPECT_TRUE(refused(keys::kTypes, std::vector{1, 1, 263}, StatusCode::kBadData, "type 263"));
}

}  // namespace
}  // namespace keel::models
