#include "tokenizer/tokenizer.h"

#include <fmt/core.h>
#include <gtest/gtest.h>
#include <rapidcheck.h>

#include <cmath>
#include <thread>

#include "base/strings.h"
#include "draft.h"
#include "support/status_checks.h"
#include "tokenizer/pre_tokenizers.h"

namespace keel::text {
namespace {

using enum TokenType;
using test::fails_with;
using test::must;

TEST(Bpe, MergesByRankThenLeftmostWithinAWord) {
  Draft draft = Draft::bpe();
  draft.merge("b", "c");
  draft.merge("a", "b");
  draft.merge("a", "a");
  draft.merge("c", " ");
  draft.merge("a", "bc");
  EXPECT_EQ(cut(draft, "abcab"), "abc|ab");
  EXPECT_EQ(cut(draft, "aaac a"), "aa|a|c| |a");
}

TEST(Bpe, OnlySomeFamiliesTakeAWholeWordWithoutMerges) {
  for (const auto& [pre, expected] :
       {std::pair("llama-bpe", " hi"), std::pair("glm4", " hi"), std::pair("dbrx", " |h|i")}) {
    Draft draft = Draft::bpe(pre);
    draft.add("Ġhi");
    EXPECT_EQ(cut(draft, " hi"), expected);
  }
}

TEST(Bpe, EachInvalidByteKeepsItsOwnToken) {
  const Tokenizer tokenizer = Draft::bpe().build();
  EXPECT_EQ(must(tokenizer.encode("x\xE2\x82y\xFF")), (std::vector<TokenId>{'x', 0xE2, 0x82, 'y', 0xFF}));
}

TEST(Bpe, SkipsAMissingControlByteButNeverText) {
  Draft draft = Draft::bpe();
  draft.tokens[4] = "gone";
  draft.tokens['q'] = "lost";
  EXPECT_EQ(cut(draft, "a\x04z"), "a|z");
  EXPECT_TRUE(fails_with(draft.build().encode("aqua"), StatusCode::kInvalidArgument, {"0x71", "aqua"}));
}

TEST(SentencePiece, MergesByScoreThenLeftmost) {
  Draft draft = Draft::sentencepiece();
  draft.add("ab", kNormal, -2);
  draft.add("bc", kNormal, -1);
  draft.add("aa", kNormal, 0);
  draft.add("▁a", kNormal, -3);
  draft.add("ca", kNormal, 1);
  EXPECT_EQ(cut(draft, "abc aaa caa"), " a|bc| |aa|a| |ca|a");
}

TEST(SentencePiece, FallsBackToBytesThenToUnknown) {
  Draft draft = Draft::sentencepiece();
  EXPECT_EQ(must(draft.build().encode("é\xFF")), (std::vector{256, 0xC3, 0xA9, 0xFF}));
  draft.types[0xA9] = kUnused;
  EXPECT_TRUE(fails_with(draft.build().encode("é"), StatusCode::kInvalidArgument, {"0xA9"}));
  draft.unknown = draft.add("<unk>", kUnknown);
  EXPECT_EQ(cut(draft, "aéb"), " |a|[<unk>]|b");
}

TEST(SentencePiece, PutsASpaceWhereTheVocabularySays) {
  Draft draft = Draft::sentencepiece();
  draft.add("<s>", kControl);
  for (const auto& [prefix, expected] : {
           std::pair(SpacePrefix::kNever, "a|[<s>]|b|[<s>]| |c"),
           std::pair(SpacePrefix::kEveryFragment, " |a|[<s>]| |b|[<s>]| | |c"),
           std::pair(SpacePrefix::kEveryFragmentWithoutOne, " |a|[<s>]| |b|[<s>]| |c"),
           std::pair(SpacePrefix::kFirstFragmentWithoutOne, " |a|[<s>]|b|[<s>]| |c"),
       }) {
    draft.space_prefix = prefix;
    EXPECT_EQ(cut(draft, "a<s>b<s> c"), expected);
  }
}

/// Each merge is "left right", and gets a token.
Draft character_bpe(std::initializer_list<std::string_view> merges) {
  Draft draft = Draft::sentencepiece();
  draft.algorithm = Algorithm::kCharacterBpe;
  draft.add("\n");
  draft.add("中");
  draft.merges = merges;
  for (const std::string_view merge : merges) draft.add(join(split(merge, ' '), ""));
  return draft;
}

TEST(CharacterBpe, MergesOnlyListedPairsByRankAndAcrossSpaces) {
  Draft draft = character_bpe({"b c", "a b", "ab c", "▁ 中", "c ▁中"});
  EXPECT_EQ(cut(draft, "abc"), "a|bc");
  EXPECT_EQ(cut(draft, "ab c 中c▁中"), "ab| |c 中|c 中");
}

TEST(CharacterBpe, NewlinesMergeOnlyWithEachOther) {
  EXPECT_EQ(cut(character_bpe({"a \n", "\n b", "\n \n"}), "a\n\n\nb"), "a|\n\n|\n|b");
}

TEST(CharacterBpe, FallsBackToBytesThenToUnknown) {
  Draft draft = character_bpe({"a b"});
  EXPECT_EQ(must(draft.build().encode("aéb\xE4\xB8")), (std::vector{257, 0xC3, 0xA9, 258, 0xE4, 0xB8}));
  draft.types[0xA9] = kUnused;
  EXPECT_TRUE(fails_with(draft.build().encode("é"), StatusCode::kInvalidArgument, {"0xA9"}));
  draft.unknown = draft.add("<unk>", kUnknown);
  EXPECT_EQ(cut(draft, "aéb"), "a|[<unk>]|b");
}

TEST(CharacterBpe, KeepsALeadingSpaceAndSpellsNoControlToken) {
  Draft draft = character_bpe({"▁ a", "b c"});
  draft.types.back() = kControl;
  const Tokenizer tokenizer = draft.build();
  EXPECT_EQ(cut(draft, " abc", {.parse_special = false}), " a|b|c");
  EXPECT_EQ(tokenizer.decode(must(tokenizer.encode(" a é"))), " a é");
}

TEST(Markers, ControlTokensAreMatchedOnRequestAndUserDefinedOnesAlways) {
  Draft draft = Draft::bpe();
  draft.add("<u>c", kControl);
  draft.add("<u>", kUserDefined);
  EXPECT_EQ(cut(draft, "<u>c<u>"), "[<u>c]|[<u>]");
  EXPECT_EQ(cut(draft, "<u>c<u>", {.parse_special = false}), "[<u>]|c|[<u>]");
}

TEST(Markers, TextFromAUserStaysText) {
  Draft draft = Draft::bpe();
  draft.add("<c>", kControl);
  draft.merge("a", "b");
  const std::vector<Segment> segments = {{"<c>a", true}, {"b<c><", false}, {"c><c>", true}};
  EXPECT_EQ(cut(draft, std::span(segments)), "[<c>]|ab|<|c|>|<|c|>|[<c>]");
}

TEST(Markers, MergesNeverSpellAControlToken) {
  Draft bpe = Draft::bpe("llama-bpe");
  bpe.merge("<", ">");
  bpe.types.back() = kControl;
  EXPECT_EQ(cut(bpe, "<>", {.parse_special = false}), "<|>");
  Draft sentencepiece = Draft::sentencepiece();
  sentencepiece.add("ab", kControl);
  EXPECT_EQ(cut(sentencepiece, "ab", {.parse_special = false}), " |a|b");
}

TEST(Markers, Phi3sSwallowTheSpaceAfterThem) {
  Draft draft = Draft::bpe();
  draft.rstrip_by_default = true;
  draft.add("<|user|>", kControl);
  draft.add("<s>", kControl);
  EXPECT_EQ(cut(draft, "<s> <|user|> \n a"), "[<s>]| |[<|user|>]|a");
}

TEST(Markers, AgreeWithCuttingOutTheLongestFirst) {
  EXPECT_TRUE(rc::check([] {
    const auto letters = rc::gen::container<std::string>(rc::gen::element('a', 'b'));
    const std::string text = *letters;
    Draft draft = Draft::bpe();
    for (const auto& marker : *rc::gen::resize(8, rc::gen::unique<std::vector<std::string>>(letters))) {
      if (!marker.empty()) draft.add(marker, kControl);
    }
    std::vector<TokenId> expected(text.begin(), text.end());
    std::string rest = text;
    for (std::size_t length = text.size(); length > 0; --length) {
      for (std::size_t at = 0; at + length <= text.size(); ++at) {
        const auto found = std::find(draft.tokens.begin() + 256, draft.tokens.end(), rest.substr(at, length));
        if (found == draft.tokens.end()) continue;
        rest.replace(at, length, length, '.');
        std::fill_n(&expected[at], length, kNoToken);
        expected[at] = static_cast<TokenId>(found - draft.tokens.begin());
      }
    }
    std::erase(expected, kNoToken);
    RC_ASSERT(must(draft.build().encode(text)) == expected);
  }));
}

TEST(Tokenizer, AddsBosAndEosOnlyIfBothSidesAsk) {
  Draft draft = Draft::bpe();
  draft.bos = draft.add("<b>", kControl);
  draft.eos = draft.add("<e>", kControl);
  EXPECT_EQ(cut(draft, "a"), "a");
  draft.add_bos = draft.add_eos = true;
  EXPECT_EQ(cut(draft, ""), "[<b>]|[<e>]");
  EXPECT_EQ(cut(draft, "<b>a", {.add_eos = false}), "[<b>]|[<b>]|a");
  EXPECT_EQ(cut(draft, "a", {.add_bos = false}), "a|[<e>]");
}

TEST(Tokenizer, KnowsWhatEndsGeneration) {
  Draft draft = Draft::bpe();
  draft.eos = draft.add("<stop>", kControl);
  draft.end_tokens = {draft.add("<halt>", kControl)};
  const TokenId mistyped = draft.add("<|im_end|>", kUserDefined);
  const TokenId end = draft.add("<|end|>", kControl);
  const TokenId start = draft.add("<|im_start|>", kControl);
  const Tokenizer tokenizer = draft.build();
  EXPECT_EQ(std::vector(tokenizer.end_tokens().begin(), tokenizer.end_tokens().end()),
            (std::vector{256, 257, mistyped, end}));
  EXPECT_FALSE(tokenizer.ends_generation(start));
  EXPECT_EQ(tokenizer.piece(mistyped), "");

  draft.add("<|return|>", kControl);
  draft.add("<|call|>", kControl);
  EXPECT_FALSE(draft.build().ends_generation(end));
}

TEST(Tokenizer, KnowsTheEndTokensOfGemma4KimiAndMiniMax) {
  for (const char* spelling : {"<turn|>", "<|tool_response>", "[EOS]", "[EOT]", "[e~["}) {
    Draft draft = Draft::bpe();
    const TokenId id = draft.add(spelling, kUserDefined);
    EXPECT_TRUE(draft.build().ends_generation(id)) << spelling;
  }
}

TEST(Tokenizer, DecodesEachTypeOfToken) {
  Draft draft = Draft::sentencepiece();
  const std::vector ids = {draft.add("<s>", kControl),
                           draft.add("▁x▁y"),
                           draft.add("[PAD]", kUnused),
                           0x0A,
                           draft.add(""),
                           draft.add("▁u", kUserDefined),
                           -1,
                           9999,
                           0xE2};
  EXPECT_EQ(draft.build().decode(ids), "x y\n▁u�");
  EXPECT_EQ(draft.build().decode(ids, true), "<s> x y\n▁u�");
}

TEST(Tokenizer, DecodingUndoesEncoding) {
  std::vector<Tokenizer> tokenizers = {Draft::sentencepiece().build()};
  for (const PreTokenizer& pre : pre_tokenizers()) {
    Draft draft = Draft::bpe(pre.names.front());
    draft.merge(" ", " ");
    draft.merge("a", "\xC3");
    tokenizers.push_back(draft.build());
  }
  EXPECT_TRUE(rc::check([&] {
    const auto atom =
        rc::gen::element<std::string>("a", "Z", "é", " ", "\n", "\r", "7", "'s", "中", "🦙", "\u0301");
    const std::string text = join(*rc::gen::container<std::vector<std::string>>(atom), "");
    for (const Tokenizer& tokenizer : tokenizers)
      RC_ASSERT(tokenizer.decode(must(tokenizer.encode(text))) == text);
  }));
}

TEST(LongRuns, MergesAndMarkersTakeAMegabyte) {
  Draft bpe = Draft::bpe();
  bpe.merge("a", "a");
  bpe.merge("aa", "aa");
  bpe.add("<<<<|x|>", kControl);
  for (std::size_t length = 2; length <= 32; ++length) bpe.add(std::string(length, ' '), kUserDefined);
  const Tokenizer tokenizer = bpe.build();
  EXPECT_EQ(must(tokenizer.encode(repeated("a", kMegabyte))).size(), kMegabyte / 4);
  EXPECT_EQ(must(tokenizer.encode(repeated("<", kMegabyte))).size(), kMegabyte);
  EXPECT_EQ(must(tokenizer.encode(repeated(" ", kMegabyte))).size(), kMegabyte / 32);
  EXPECT_EQ(must(tokenizer.encode(repeated("\xFF", kMegabyte))).size(), kMegabyte);

  Draft sentencepiece = Draft::sentencepiece();
  sentencepiece.add("aa");
  EXPECT_EQ(must(sentencepiece.build().encode(repeated("a", kMegabyte))).size(), 1 + kMegabyte / 2);
  EXPECT_EQ(must(character_bpe({"a a", "aa aa"}).build().encode(repeated("a", kMegabyte))).size(),
            kMegabyte / 4);
}

TEST(Tokenizer, RefusesTextBeyondItsLimit) {
  const std::string megabyte(kMegabyte, 'a');
  const std::vector<Segment> segments(257, {megabyte});
  EXPECT_TRUE(
      fails_with(Draft::bpe().build().encode(segments), StatusCode::kOutOfRange, {"257.0 MiB", "256.0 MiB"}));
}

TEST(Tokenizer, IsSharedBetweenThreads) {
  Draft draft = Draft::bpe("smollm");
  draft.merge("a", "b");
  draft.add("<c>", kControl);
  const Tokenizer tokenizer = draft.build();
  const std::string text = repeated("ab 12<c>中 ", 20000);
  const std::vector<TokenId> expected = must(tokenizer.encode(text));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] { EXPECT_EQ(must(tokenizer.encode(text)), expected); });
  }
}

TEST(Tokenizer, RefusesADamagedVocabulary) {
  const auto refused = [](Draft draft, std::string_view phrase, void (*damage)(Draft&),
                          StatusCode code = StatusCode::kBadData) {
    damage(draft);
    EXPECT_TRUE(fails_with(Tokenizer::create(draft), code, {phrase}));
  };
  const Draft bpe = Draft::bpe();
  refused(bpe, "list is empty", [](Draft& d) { d.tokens.clear(); });
  refused(bpe, "256 tokens but 255 token types", [](Draft& d) { d.types.pop_back(); });
  refused(bpe, "special token 256 is empty", [](Draft& d) { d.add("", kControl); });
  refused(bpe, "BOS token's id 256", [](Draft& d) { d.bos = 256; });
  refused(bpe, "end token's id -5", [](Draft& d) { d.end_tokens = {-5}; });
  refused(bpe, "none is named", [](Draft& d) { d.add_bos = true; });
  refused(bpe, "merge 0 ('') is not two", [](Draft& d) { d.merges = {""}; });
  refused(bpe, "merge 0 ('a ') is not two", [](Draft& d) { d.merges = {"a "}; });
  refused(bpe, "needs 'ab'", [](Draft& d) { d.merges = {"a b"}; });
  refused(bpe, "needs 'xy'", [](Draft& d) { d.merges = {"a xy"}; });
  refused(
      bpe, "limit is 1024", [](Draft& d) { d.add(std::string(1025, 'x'), kControl); },
      StatusCode::kOutOfRange);
  refused(
      bpe, "pre-tokenizer 'novel'", [](Draft& d) { d.pre_tokenizer = "novel"; }, StatusCode::kUnsupported);
  const Draft sentencepiece = Draft::sentencepiece();
  refused(sentencepiece, "260 tokens but 259 scores", [](Draft& d) { d.scores.pop_back(); });
  refused(sentencepiece, "token 3 is NaN", [](Draft& d) { d.scores[3] = std::nanf(""); });
  refused(sentencepiece, "'<0xZZ>'", [](Draft& d) { d.add("<0xZZ>", kByte); });
}

}  // namespace
}  // namespace keel::text
