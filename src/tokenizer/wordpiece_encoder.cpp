// BERT's normalizer, its splitting into words, and WordPiece, as the `tokenizers` library has them.

#include <utf8proc.h>

#include <algorithm>
#include <array>

#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/piece_index.h"
#include "tokenizer/spelling.h"
#include "tokenizer/white_space.h"

namespace keel::text {
namespace {

utf8proc_category_t category_of(char32_t code) {
  return utf8proc_category(static_cast<utf8proc_int32_t>(code));
}

bool is_cleaned_away(char32_t code) {
  if (code == '\t' || code == '\n' || code == '\r') return false;
  const utf8proc_category_t category = category_of(code);
  return code == 0xFFFD || category == UTF8PROC_CATEGORY_CC || category == UTF8PROC_CATEGORY_CF ||
         category == UTF8PROC_CATEGORY_CO;
}

bool is_ideograph(char32_t code) {
  constexpr std::pair<char32_t, char32_t> kRanges[] = {
      {0x3400, 0x4DBF},   {0x4E00, 0x9FFF},   {0xF900, 0xFAFF},  {0x20000, 0x2A6DF},
      {0x2A700, 0x2B81F}, {0x2B920, 0x2CEAF}, {0x2F800, 0x2FA1F}};
  return std::ranges::any_of(kRanges,
                             [=](auto range) { return code >= range.first && code <= range.second; });
}

/// In ASCII, symbols count too.
bool is_punctuation(char32_t code) {
  const utf8proc_category_t category = category_of(code);
  return category >= UTF8PROC_CATEGORY_PC &&
         category <= (code < 0x80 ? UTF8PROC_CATEGORY_SO : UTF8PROC_CATEGORY_PO);
}

class WordPieceEncoder final : public FragmentEncoder {
 public:
  WordPieceEncoder(const Vocabulary& vocabulary, const TokenTable& table)
      : pieces_(vocabulary, table),
        unknown_(vocabulary.unknown),
        lowercases_(vocabulary.lowercases),
        strips_accents_(vocabulary.strips_accents) {}

  Status encode(std::string_view fragment, bool /*starts_text*/, std::size_t limit,
                std::vector<TokenId>& ids) const override {
    Word word;
    while (!fragment.empty()) {
      if (ids.size() > limit) return too_many_tokens(limit);
      const Utf8Character next = first_character(fragment);
      fragment.remove_prefix(next.length);
      if (!next.valid() || is_cleaned_away(next.code_point)) continue;
      const bool stands_alone = is_ideograph(next.code_point);
      if (stands_alone) finish(word, ids);
      normalize(next.code_point, [&](char32_t code) {
        const bool is_space = is_white_space(code);
        const bool ends_word = is_space || is_punctuation(code);
        if (ends_word) finish(word, ids);
        if (!is_space) word.append(code);
        if (ends_word) finish(word, ids);
      });
      if (stands_alone) finish(word, ids);
    }
    finish(word, ids);
    return {};
  }

 private:
  /// A word of more characters is the unknown token.
  static constexpr std::size_t kLongestWord = 100;

  struct Word {
    std::string bytes = " ";        ///< As the tokens spell it.
    std::vector<std::size_t> ends;  ///< Of its characters.

    void append(char32_t code) {
      if (ends.size() > kLongestWord) return;
      append_utf8(code == U'▁' ? U' ' : code, bytes);
      ends.push_back(bytes.size());
    }
  };

  /// Calls `take` with each character that this one becomes.
  template <class Take>
  void normalize(char32_t code, Take take) const {
    constexpr utf8proc_int32_t kDottedCapitalI = 0x130;  // Its lower case has two characters.
    std::array<utf8proc_int32_t, 8> parts = {static_cast<utf8proc_int32_t>(code)};
    const utf8proc_ssize_t count =
        strips_accents_ && code >= 0x80
            ? utf8proc_decompose_char(parts[0], parts.data(), parts.size(), UTF8PROC_DECOMPOSE, nullptr)
            : 1;
    for (const utf8proc_int32_t part : std::span(parts).first(static_cast<std::size_t>(count))) {
      if (strips_accents_ && utf8proc_category(part) == UTF8PROC_CATEGORY_MN) continue;
      take(static_cast<char32_t>(lowercases_ ? utf8proc_tolower(part) : part));
      if (lowercases_ && part == kDottedCapitalI) take(U'\u0307');
    }
  }

  /// Takes the longest token each time, and empties the word.
  void finish(Word& word, std::vector<TokenId>& ids) const {
    const std::size_t size_before = ids.size();
    for (std::size_t done = 0; done < word.ends.size();) {
      const std::size_t begin = done == 0 ? 0 : word.ends[done - 1];
      // Only the first piece may be one that starts a word.
      std::size_t count = done > 0 && word.bytes[begin] == ' ' ? done + 1 : word.ends.size();
      TokenId id = kNoToken;
      while (word.ends.size() <= kLongestWord && count > done && id == kNoToken)
        id = pieces_.find(std::string_view(word.bytes).substr(begin, word.ends[--count] - begin));
      if (id == kNoToken) ids.resize(size_before);
      ids.push_back(id == kNoToken ? unknown_ : id);
      done = id == kNoToken ? word.ends.size() : count + 1;
    }
    word.bytes.resize(1);
    word.ends.clear();
  }

  PieceIndex pieces_;
  TokenId unknown_;
  bool lowercases_;
  bool strips_accents_;
};

}  // namespace

Result<std::unique_ptr<FragmentEncoder>> make_wordpiece_encoder(const Vocabulary& vocabulary,
                                                                const TokenTable& table) {
  if (vocabulary.unknown == kNoToken) return error(StatusCode::kBadData, "no unknown token is named");
  return std::make_unique<WordPieceEncoder>(vocabulary, table);
}

}  // namespace keel::text
