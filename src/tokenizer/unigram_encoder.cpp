#include <algorithm>

#include "base/utf8.h"
#include "tokenizer/character_map.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/piece_index.h"
#include "tokenizer/spelling.h"
#include "tokenizer/white_space.h"

namespace keel::text {
namespace {

/// Finds the most likely tokens of each word with Viterbi's algorithm. It works on decoded text, where a
/// space is a space rather than kSpaceSymbol.
class UnigramEncoder final : public FragmentEncoder {
 public:
  UnigramEncoder(const Vocabulary& vocabulary, const TokenTable& table, CharacterMap map)
      : map_(std::move(map)),
        pieces_(vocabulary, table),
        scores_(vocabulary.scores),
        unknown_(vocabulary.unknown),
        space_prefix_(vocabulary.space_prefix),
        space_runs_(vocabulary.space_runs) {
    constexpr double kUnknownPenalty = 10;
    scores_.resize(vocabulary.tokens.size());
    for (TokenId id = 0; id < table.size(); ++id) {
      if (table.type(id) != TokenType::kNormal) continue;
      longest_piece_ = std::max(longest_piece_, table.bytes(id).size());
      unknown_score_ = std::min(unknown_score_, scores_[id] - kUnknownPenalty);
    }
  }

  std::size_t longest_piece() const { return longest_piece_; }

  Status encode(std::string_view fragment, bool starts_text, std::size_t limit,
                std::vector<TokenId>& ids) const override {
    const std::string text = with_spaces(map_.apply(fragment), starts_text);
    std::vector<Best> best;
    for (std::string_view rest = text; !rest.empty();) {
      if (ids.size() > limit) return too_many_tokens(limit);
      const std::string_view word = rest.substr(0, rest.find(' ', 1));
      encode_word(word, best, ids);
      rest.remove_prefix(word.size());
    }
    return {};
  }

 private:
  /// The last token of the best way to spell a word up to some byte.
  struct Best {
    double score = 0;
    std::uint32_t begin = 0;
    TokenId id = kNoToken;
  };

  std::string with_spaces(std::string_view normalized, bool starts_text) const {
    std::string spaced;
    bool is_in_run = false;
    while (!normalized.empty()) {
      const Utf8Character next = first_character(normalized);
      const bool is_space = space_runs_ == SpaceRuns::kTrimmed
                                ? next.valid() && is_white_space(next.code_point)
                                : normalized.front() == ' ';
      if (!is_space || !is_in_run) spaced += is_space ? " " : normalized.substr(0, next.length);
      is_in_run = is_space && space_runs_ != SpaceRuns::kKept;
      normalized.remove_prefix(next.length);
    }
    if (is_in_run && space_runs_ == SpaceRuns::kTrimmed) spaced.pop_back();
    // A word that starts with the symbol itself gets no second one.
    std::string text;
    for (std::string_view rest = spaced; !rest.empty();) {
      const std::string_view word = rest.substr(0, rest.find(' ', 1));
      const bool has_symbol = space_runs_ == SpaceRuns::kTrimmed && word.front() == ' ' &&
                              word.substr(1).starts_with(kSpaceSymbol);
      append_with_spaces(word.substr(has_symbol ? 1 : 0), text);
      rest.remove_prefix(word.size());
    }
    const bool adds_space = space_prefix_ != SpacePrefix::kNever &&
                            (starts_text || space_prefix_ != SpacePrefix::kFirstFragmentWithoutOne);
    if (adds_space && !text.empty() && text.front() != ' ') text.insert(0, 1, ' ');
    return text;
  }

  void encode_word(std::string_view word, std::vector<Best>& best, std::vector<TokenId>& ids) const {
    const auto after = [&](std::size_t at) { return at + first_character(word.substr(at)).length; };
    best.assign(word.size() + 1, {});
    for (std::size_t begin = 0; begin < word.size(); begin = after(begin)) {
      const auto offer = [&](std::size_t end, TokenId id, double score) {
        score += best[begin].score;
        if (best[end].id == kNoToken || score > best[end].score)
          best[end] = {score, static_cast<std::uint32_t>(begin), id};
      };
      for (std::size_t end = begin; end < word.size() && end - begin <= longest_piece_;) {
        const bool is_one_character = end == begin;
        end = after(end);
        if (const TokenId id = pieces_.find(word.substr(begin, end - begin)); id != kNoToken) {
          offer(end, id, scores_[id]);
        } else if (is_one_character) {
          offer(end, unknown_, unknown_score_);
        }
      }
    }
    // A run of unknown characters is one token.
    const std::size_t size_before = ids.size();
    for (std::size_t end = word.size(); end > 0; end = best[end].begin) {
      if (best[end].id != unknown_ || ids.size() == size_before || ids.back() != unknown_)
        ids.push_back(best[end].id);
    }
    std::reverse(ids.begin() + static_cast<std::ptrdiff_t>(size_before), ids.end());
  }

  CharacterMap map_;
  PieceIndex pieces_;
  std::vector<float> scores_;
  TokenId unknown_;
  SpacePrefix space_prefix_;
  SpaceRuns space_runs_;
  std::size_t longest_piece_ = 0;
  double unknown_score_ = 0;
};

}  // namespace

Result<std::unique_ptr<FragmentEncoder>> make_unigram_encoder(const Vocabulary& vocabulary,
                                                              const TokenTable& table) {
  constexpr std::size_t kLongestPiece = 256;  // The time for each character grows with its square.
  KEEL_TRY(check_scores(vocabulary));
  if (vocabulary.unknown == kNoToken) return error(StatusCode::kBadData, "no unknown token is named");
  if (std::ranges::count(vocabulary.types, TokenType::kByte) > 0)
    return error(StatusCode::kUnsupported, "Keel does not implement Unigram with tokens for bytes");
  KEEL_ASSIGN(CharacterMap map, CharacterMap::parse(vocabulary.character_map));
  auto encoder = std::make_unique<UnigramEncoder>(vocabulary, table, std::move(map));
  if (encoder->longest_piece() <= kLongestPiece) return encoder;
  return error(StatusCode::kOutOfRange, "a token has {} bytes, and the limit is {}", encoder->longest_piece(),
               kLongestPiece);
}

}  // namespace keel::text
