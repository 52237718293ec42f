// WordPiece, Unigram and the table of its normalizer.

#include <gtest/gtest.h>
#include <rapidcheck.h>

#include "draft.h"
#include "tokenizer/character_map.h"

namespace keel::text {
namespace {

using enum TokenType;
using test::fails_with;
using test::must;

Draft with_pieces(Algorithm algorithm, std::initializer_list<std::pair<const char*, float>> pieces) {
  Draft draft;
  draft.algorithm = algorithm;
  draft.unknown = draft.add("?", kUnknown);
  for (const auto& [piece, score] : pieces) draft.add(piece, kNormal, score);
  return draft;
}

Draft wordpiece() {
  return with_pieces(Algorithm::kWordPiece,
                     {{"▁a", 0}, {"▁ab", 0}, {"bc", 0}, {"c", 0}, {"a", 0}, {"▁,", 0}, {"▁中", 0}});
}

Draft unigram() {
  Draft draft = with_pieces(
      Algorithm::kUnigram, {{"▁", -1}, {"a", -3}, {"b", -3}, {"c", -3}, {"▁ab", -4}, {"▁a", -2}, {"bc", -2}});
  draft.space_prefix = SpacePrefix::kEveryFragmentWithoutOne;
  return draft;
}

/// A table that replaces "x" by "bc".
std::vector<std::byte> character_map() {
  std::vector<std::uint32_t> units(256);
  units['x'] = 'x' | 0x100 | 1 << 10;
  units['x' ^ 1] = 1U << 31;
  units.insert(units.begin(), 4 * 256);
  std::vector<std::byte> bytes;
  for (const std::uint32_t unit : units) {
    for (int shift = 0; shift < 32; shift += 8) bytes.push_back(static_cast<std::byte>(unit >> shift));
  }
  bytes.insert(bytes.end(), {std::byte{'b'}, std::byte{'c'}, std::byte{0}});
  return bytes;
}

TEST(WordPiece, TakesTheLongestPieceAndGivesUpOnAWholeWord) {
  EXPECT_EQ(cut(wordpiece(), "abc abx\ta,a中a"), " ab|c|[?]| a| ,| a| 中| a");
  EXPECT_EQ(must(wordpiece().build().encode(std::string(100, 'a'))).size(), 100U);
  EXPECT_EQ(cut(wordpiece(), std::string(101, 'a')), "[?]");
}

TEST(WordPiece, NormalizesAsTheVocabularySays) {
  Draft draft = wordpiece();
  EXPECT_EQ(cut(draft, "Ab áb a\u200Bb"), "[?]|[?]| ab");
  draft.lowercases = true;
  EXPECT_EQ(cut(draft, "Ab áb"), " ab|[?]");
  draft.strips_accents = true;
  EXPECT_EQ(cut(draft, "ÁB a\u0301b"), " ab| ab");
}

TEST(Unigram, TakesTheLikeliestPiecesAndJoinsUnknownCharacters) {
  EXPECT_EQ(cut(unigram(), "abc ab a東京b"), " a|bc| ab| a|[?]|b");
}

TEST(Unigram, TreatsSpacesAndNormalizesAsTheVocabularySays) {
  Draft draft = unigram();
  EXPECT_EQ(cut(draft, "a  ax "), " a| | a|[?]| ");
  const std::vector<std::byte> table = character_map();
  draft.character_map = table;
  draft.space_runs = SpaceRuns::kTrimmed;
  EXPECT_EQ(cut(draft, "a \n ax "), " a| a|bc");
}

TEST(WordModels, TakeLinearTime) {
  for (const Draft& draft : {wordpiece(), unigram()}) {
    for (const std::string_view unit : {"a", "abc ", "\u0301", " "})
      EXPECT_LE(must(draft.build().encode(repeated(unit, kMegabyte))).size(), kMegabyte + 1);
  }
}

TEST(CharacterMap, ADamagedTableIsRefusedOrGivesBoundedText) {
  EXPECT_TRUE(fails_with(CharacterMap::parse(std::span<const std::byte>(character_map()).first(100)),
                         StatusCode::kBadData, {"cut short"}));
  EXPECT_TRUE(
      rc::check([](const std::vector<std::pair<std::uint16_t, std::uint8_t>>& changes, std::string text) {
        std::vector<std::byte> table = character_map();
        for (const auto& [place, value] : changes) table[place % table.size()] = std::byte{value};
        text += "x";
        const Result<CharacterMap> map = CharacterMap::parse(table);
        if (map.ok()) RC_ASSERT(map->apply(text).size() <= 64 * text.size());
      }));
}

}  // namespace
}  // namespace keel::text
