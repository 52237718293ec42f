// Gemma 4's tokenizer: BPE that starts from whole characters, in a vocabulary spelled as SentencePiece does.

#include <bitset>

#include "base/errors.h"
#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/merge_table.h"
#include "tokenizer/pair_merger.h"
#include "tokenizer/piece_index.h"
#include "tokenizer/spelling.h"

namespace keel::text {
namespace {

class CharacterBpeEncoder final : public FragmentEncoder {
 public:
  CharacterBpeEncoder(const Vocabulary& vocabulary, const TokenTable& table, MergeTable merges)
      : table_(table), pieces_(vocabulary, table), merges_(std::move(merges)) {
    for (const MergeTable::Rule& rule : merges_.rules()) {
      const std::string_view left = table.bytes(rule.left);
      const std::string_view right = table.bytes(rule.right);
      if (left.empty() || right.empty()) continue;
      // Newlines merge only with each other.
      if ((left.back() == '\n') == (right.front() == '\n')) crossed_borders_.set(border(left, right));
    }
  }

  Status encode(std::string_view fragment, bool /*starts_text*/, std::size_t limit,
                std::vector<TokenId>& ids) const override {
    std::vector<Symbol> word;
    PairMerger merger;
    const auto end_word = [&] {
      merger.merge(word, merges_);
      for (const Symbol& symbol : word) ids.push_back(symbol.id);
      word.clear();
    };
    for (std::uint32_t begin = 0, end = 0; begin < fragment.size(); begin = end) {
      if (ids.size() > limit) return too_many_tokens(limit);
      end = begin + static_cast<std::uint32_t>(first_character(fragment.substr(begin)).length);
      std::string_view character = fragment.substr(begin, end - begin);
      if (character == kSpaceSymbol) character = " ";
      const TokenId id = pieces_.find(character);
      if (id == kNoToken) {
        end_word();
        KEEL_TRY(pieces_.fall_back(character, ids));
        continue;
      }
      if (!word.empty() && !crossed_borders_[border(table_.bytes(word.back().id), character)]) end_word();
      word.push_back({begin, end, id});
    }
    end_word();
    return {};
  }

 private:
  /// Numbers the border between two texts by the byte on either side of it.
  static std::size_t border(std::string_view left, std::string_view right) {
    return std::size_t{static_cast<unsigned char>(left.back())} << 8 |
           static_cast<unsigned char>(right.front());
  }

  const TokenTable& table_;
  PieceIndex pieces_;
  MergeTable merges_;
  /// The borders that some merge crosses. Cutting at all others changes no token, and keeps the words short.
  std::bitset<std::size_t{1} << 16> crossed_borders_;
};

}  // namespace

Result<std::unique_ptr<FragmentEncoder>> make_character_bpe_encoder(const Vocabulary& vocabulary,
                                                                    const TokenTable& table) {
  KEEL_ASSIGN(MergeTable merges,
              MergeTable::create(vocabulary.merges, SpellingIndex(vocabulary, table), table));
  return std::make_unique<CharacterBpeEncoder>(vocabulary, table, std::move(merges));
}

}  // namespace keel::text
