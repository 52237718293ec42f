#include <algorithm>
#include <bit>
#include <cmath>
#include <string>

#include "base/errors.h"
#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/pair_merger.h"
#include "tokenizer/piece_index.h"
#include "tokenizer/spelling.h"

namespace keel::text {
namespace {

/// An integer that falls as the score rises.
std::uint32_t rank_of_score(float score) {
  const auto bits = std::bit_cast<std::uint32_t>(score == 0 ? 0.0F : score);
  return score < 0 ? bits : 0x7FFFFFFFU - bits;
}

/// Works on decoded text, where a space is a space rather than kSpaceSymbol.
class SentencePieceEncoder final : public FragmentEncoder {
 public:
  SentencePieceEncoder(const Vocabulary& vocabulary, const TokenTable& table)
      : space_prefix_(vocabulary.space_prefix), ranks_(vocabulary.tokens.size()), pieces_(vocabulary, table) {
    std::transform(vocabulary.scores.begin(), vocabulary.scores.end(), ranks_.begin(), rank_of_score);
  }

  Status encode(std::string_view fragment, bool starts_text, std::size_t /*limit*/,
                std::vector<TokenId>& ids) const override {
    std::string text = needs_prefix(fragment, starts_text) ? " " : "";
    append_with_spaces(fragment, text);
    const auto slice = [&](std::uint32_t begin, std::uint32_t end) {
      return std::string_view(text).substr(begin, end - begin);
    };

    std::vector<Symbol> symbols;
    for (std::uint32_t begin = 0; begin < text.size(); begin = symbols.back().end) {
      const std::size_t length = first_character(std::string_view(text).substr(begin)).length;
      const auto end = static_cast<std::uint32_t>(begin + length);
      symbols.push_back({begin, end, pieces_.find(slice(begin, end))});
    }
    PairMerger().merge(symbols, [&](const Symbol& left, const Symbol& right) -> std::optional<Merge> {
      const TokenId id = pieces_.find(slice(left.begin, right.end));
      if (id == kNoToken) return std::nullopt;
      return Merge{ranks_[id], id};
    });

    for (const Symbol& symbol : symbols) {
      if (symbol.id != kNoToken) {
        ids.push_back(symbol.id);
      } else {
        KEEL_TRY(pieces_.fall_back(slice(symbol.begin, symbol.end), ids));
      }
    }
    return {};
  }

 private:
  bool needs_prefix(std::string_view fragment, bool starts_text) const {
    const bool has_space = fragment.starts_with(' ') || fragment.starts_with(kSpaceSymbol);
    switch (space_prefix_) {
      case SpacePrefix::kNever: return false;
      case SpacePrefix::kEveryFragment: return true;
      case SpacePrefix::kEveryFragmentWithoutOne: return !has_space;
      case SpacePrefix::kFirstFragmentWithoutOne: return starts_text && !has_space;
    }
    return false;
  }

  SpacePrefix space_prefix_;
  std::vector<std::uint32_t> ranks_;  ///< By token.
  PieceIndex pieces_;
};

}  // namespace

Status check_scores(const Vocabulary& vocabulary) {
  const std::vector<float>& scores = vocabulary.scores;
  if (!scores.empty() && scores.size() != vocabulary.tokens.size()) {
    return error(StatusCode::kBadData, "there are {} tokens but {} scores", vocabulary.tokens.size(),
                 scores.size());
  }
  const auto nan = std::find_if(scores.begin(), scores.end(), [](float score) { return std::isnan(score); });
  if (nan != scores.end())
    return error(StatusCode::kBadData, "the score of token {} is NaN", nan - scores.begin());
  return {};
}

Result<std::unique_ptr<FragmentEncoder>> make_sentencepiece_encoder(const Vocabulary& vocabulary,
                                                                    const TokenTable& table) {
  KEEL_TRY(check_scores(vocabulary));
  return std::make_unique<SentencePieceEncoder>(vocabulary, table);
}

}  // namespace keel::text
