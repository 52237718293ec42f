#include <gtest/gtest.h>

#include "models/hf/tokenizer.h"
#include "models/vocabulary.h"
#include "models/vocabulary_keys.h"
#include "support/status_checks.h"
#include "support/temp_dir.h"

namespace keel::models {
namespace {

using test::fails_with;
using test::must;

// The tokens are a, b, c, a space, bc, ab, abc, cab and ccc, the last of which no merges make.
constexpr std::string_view kRanks =
    "YQ== 0\nYg== 1\nYw== 2\nIA== 3\nYmM= 4\nYWI= 5\nYWJj 6\nY2Fi 7\nY2Nj 8\n";

Result<formats::Metadata> imported_tiktoken(std::string_view ranks, const std::string& code = "kimi") {
  const test::TempDir folder;
  folder.write("tiktoken.model", ranks);
  folder.write("tokenizer_config.json",
               R"({"auto_map": {"AutoTokenizer": ["tokenization_)" + code + R"(.TikTokenTokenizer", null]},
      "bos_token": "[BOS]", "eos_token": "[EOS]", "added_tokens_decoder": {
          "9": {"content": "[BOS]", "special": true}, "10": {"content": "[EOS]", "special": true},
          "12": {"content": "<think>", "special": false}}})");
  formats::Metadata metadata;
  KEEL_TRY(import_hf_tokenizer(folder.path(), 14, metadata));
  return metadata;
}

TEST(HfTiktoken, GivesEachTokenTheOneMergeThatMakesIt) {
  const formats::Metadata metadata = must(imported_tiktoken(kRanks));
  const auto merges = must(metadata.strings(vocabulary_keys::kMerges));
  EXPECT_EQ(std::vector(merges.begin(), merges.end()),
            (std::vector<std::string>{"b c", "a b", "a bc", "c ab"}));
  EXPECT_EQ(must(metadata.string(vocabulary_keys::kPre)), "kimi-k2");
  const text::Tokenizer tokenizer = must(load_tokenizer(metadata));
  EXPECT_EQ(must(tokenizer.encode("ccc ccc abcab")), (std::vector{8, 3, 2, 2, 2, 3, 6, 5}));
}

TEST(HfTiktoken, TheConfigNamesSomeOfTheReservedTokens) {
  const formats::Metadata metadata = must(imported_tiktoken(kRanks));
  EXPECT_EQ(must(metadata.integers(vocabulary_keys::kTypes)),
            (std::vector{1, 1, 1, 1, 1, 1, 1, 1, 1, 3, 3, 3, 4, 3}));
  const text::Tokenizer tokenizer = must(load_tokenizer(metadata));
  EXPECT_EQ(must(tokenizer.encode("[BOS]<think><|reserved_token_11|>")), (std::vector{9, 12, 11}));
  EXPECT_EQ(tokenizer.eos(), 10);
}

TEST(HfTiktoken, NamesWhatIsWrong) {
  const auto damaged = [](std::string_view ranks, std::string_view phrase) {
    return fails_with(imported_tiktoken(ranks), StatusCode::kBadData, {"tiktoken.model", phrase});
  };
  EXPECT_TRUE(
      fails_with(imported_tiktoken(kRanks, "other"), StatusCode::kUnsupported, {"tokenization_other"}));
  for (const char* line : {"YQ==", "YQ= 0", "Y?== 0", "==== 0", "YQ== -1", "YQ== 0 0"})
    EXPECT_TRUE(damaged(line, line));
  EXPECT_TRUE(damaged(std::string(2000, 'Y') + " 0", "up to 1024 bytes"));
  EXPECT_TRUE(damaged("YQ== 0\nYg== 0", "rank 0 is repeated"));
  EXPECT_TRUE(damaged("YQ== 7", "beyond the 1 tokens"));
  EXPECT_TRUE(damaged("YQ== 0\nYQ== 1", "rank 1 is listed twice"));
  EXPECT_TRUE(damaged(std::string(kRanks) + "YWE= 9", "start at 9"));
  EXPECT_TRUE(damaged("version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n", "LFS"));
}

}  // namespace
}  // namespace keel::models
