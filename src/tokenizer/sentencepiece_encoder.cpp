#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <string>

#include "base/errors.h"
#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/hash_index.h"
#include "tokenizer/pair_merger.h"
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
      : table_(table),
        space_prefix_(vocabulary.space_prefix),
        unknown_(vocabulary.unknown),
        ranks_(vocabulary.tokens.size()),
        pieces_(vocabulary.tokens.size()) {
    std::transform(vocabulary.scores.begin(), vocabulary.scores.end(), ranks_.begin(), rank_of_score);
    byte_tokens_.fill(kNoToken);
    for (TokenId id = 0; id < table.size(); ++id) {
      const std::string_view spelling = vocabulary.tokens[id];
      if (table.is_marker(id) || table.type(id) == TokenType::kUnused) continue;
      if (const auto byte = parse_byte_token(spelling)) {
        byte_tokens_[*byte] = id;
      } else if (spelling.find(' ') == std::string_view::npos) {
        pieces_.insert(id, table.bytes_at());
      }
    }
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
      symbols.push_back({begin, end, find(slice(begin, end))});
    }
    PairMerger().merge(symbols, [&](const Symbol& left, const Symbol& right) -> std::optional<Merge> {
      const TokenId id = find(slice(left.begin, right.end));
      if (id == kNoToken) return std::nullopt;
      return Merge{ranks_[id], id};
    });

    for (const Symbol& symbol : symbols) {
      if (symbol.id != kNoToken) {
        ids.push_back(symbol.id);
      } else {
        KEEL_TRY(fall_back(slice(symbol.begin, symbol.end), ids));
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

  TokenId find(std::string_view piece) const {
    const auto id = pieces_.find(piece, table_.bytes_at());
    return id ? static_cast<TokenId>(*id) : kNoToken;
  }

  /// A character that is no token becomes its bytes' tokens or, failing that, the unknown token.
  Status fall_back(std::string_view character, std::vector<TokenId>& ids) const {
    const std::size_t size_before = ids.size();
    for (const unsigned char byte : character == " " ? kSpaceSymbol : character) {
      if (byte_tokens_[byte] == kNoToken) {
        if (unknown_ == kNoToken) return missing_byte_token(byte, character);
        ids.resize(size_before);
        ids.push_back(unknown_);
        break;
      }
      ids.push_back(byte_tokens_[byte]);
    }
    return {};
  }

  const TokenTable& table_;
  SpacePrefix space_prefix_;
  TokenId unknown_;
  std::array<TokenId, 256> byte_tokens_{};
  std::vector<std::uint32_t> ranks_;  ///< By token.
  HashIndex pieces_;
};

}  // namespace

Result<std::unique_ptr<FragmentEncoder>> make_sentencepiece_encoder(const Vocabulary& vocabulary,
                                                                    const TokenTable& table) {
  const std::vector<float>& scores = vocabulary.scores;
  if (!scores.empty() && scores.size() != vocabulary.tokens.size()) {
    return error(StatusCode::kBadData, "there are {} tokens but {} scores", vocabulary.tokens.size(),
                 scores.size());
  }
  const auto nan = std::find_if(scores.begin(), scores.end(), [](float score) { return std::isnan(score); });
  if (nan != scores.end())
    return error(StatusCode::kBadData, "the score of token {} is NaN", nan - scores.begin());
  return std::make_unique<SentencePieceEncoder>(vocabulary, table);
}

}  // namespace keel::text
