#include <gtest/gtest.h>

#include "draft.h"
#include "tokenizer/pre_tokenizers.h"
#include "tokenizer/word_splitter.h"

namespace keel::text {
namespace {

using test::must;

std::string words(std::string_view pre, std::string_view text) {
  std::vector<std::string_view> pieces;
  must(must(WordSplitter::create(must(find_pre_tokenizer(pre))->patterns))
           .split(text, [&](std::string_view word) {
             pieces.push_back(word);
             return Status();
           }));
  return join(pieces, "|");
}

TEST(PreTokenizer, EachFamilyCutsItsOwnWay) {
  const std::string_view text = "It'S camelCase 12345!\n\n  x";
  EXPECT_EQ(words("default", text), "It|'|S| camelCase| |123|45|!|\n\n | x");
  EXPECT_EQ(words("gpt-2", text), "It|'|S| camelCase| 12345|!|\n\n | x");
  EXPECT_EQ(words("smollm", text), "It|'|S| camelCase| |1|2|3|4|5|!|\n\n | x");
  EXPECT_EQ(words("llama-bpe", text), "It|'S| camelCase| |123|45|!\n\n| | x");
  EXPECT_EQ(words("qwen2", text), "It|'S| camelCase| |1|2|3|4|5|!\n\n| | x");
  EXPECT_EQ(words("minimax-m2", text), "It'S| camel|Case| |123|45|!\n\n| | x");
  EXPECT_EQ(words("kimi-k2", text), "It'S| camel|Case| |123|45|!\n\n| | x");
  EXPECT_EQ(words("falcon", text), "It|'|S| camelCase| |123|45|!|\n\n | x");
  EXPECT_EQ(words("deepseek-llm", text), "It|'|S| camelCase| |1|2|3|4|5|!|\n|\n| | x");
  EXPECT_EQ(words("deepseek-coder", text), "It|'|S| camelCase| |1|2|3|4|5|!|\n|\n| | x");
  EXPECT_EQ(words("deepseek-v3", text), "It|'S| camelCase| |123|45|!\n\n| | x");
  EXPECT_EQ(words("pixtral", text), words("tekken", text));
  EXPECT_EQ(words("tekken", text), "It|'S| camel|Case| |1|2|3|4|5|!\n\n| | x");
}

TEST(PreTokenizer, Qwen35KeepsCombiningMarksInTheirWords) {
  const std::string_view text = "cafe\u0301s \u0915\u093F!\u0301";
  EXPECT_EQ(words("qwen2", text), "cafe|\u0301s| \u0915|\u093F!\u0301");
  EXPECT_EQ(words("qwen35", text), "cafe\u0301s| \u0915\u093F|!\u0301");
}

TEST(PreTokenizer, SpacesAreUnicodesAndCaseIsAsciis) {
  EXPECT_EQ(words("gpt-2", "!\u3000!\u180E!"), "!|\u3000|!\u180E!");
  EXPECT_EQ(words("llama-bpe", "a'Sa'ſa"), "a|'S|a|'ſa");
}

TEST(PreTokenizer, SomeKeepChineseApartFromOtherLetters) {
  const std::string_view text = "ab中文かなcd 中。、x";
  EXPECT_EQ(words("minimax-m2", text), "ab中文かなcd| 中|。、|x");
  EXPECT_EQ(words("kimi-k2", text), "ab|中文|かなcd| |中|。、|x");
  EXPECT_EQ(words("deepseek-v3", text), "ab|中文かな|cd| |中|。、|x");
  EXPECT_EQ(words("deepseek-llm", text), "ab|中文かな|cd| |中|。、|x");
}

TEST(PreTokenizer, DeepSeekCutsOffOnlyTheLastSpacesOfAPiece) {
  EXPECT_EQ(words("deepseek-llm", "  ©  ©  \n"), "  ©  ©|  |\n");
}

TEST(LongRuns, EveryPreTokenizerTakesAMegabyte) {
  for (const std::string_view unit : {" ", "\n", "7", "a", "A", "中", "!", "\u3000", "\u0301"}) {
    const std::string text = repeated(unit, kMegabyte) + "x";
    for (const PreTokenizer& pre : pre_tokenizers()) {
      std::size_t covered = 0;
      must(must(WordSplitter::create(pre.patterns)).split(text, [&](std::string_view word) {
        covered += word.size();
        return Status();
      }));
      EXPECT_EQ(covered, text.size()) << pre.names.front() << " on '" << unit << "'";
    }
  }
}

}  // namespace
}  // namespace keel::text
