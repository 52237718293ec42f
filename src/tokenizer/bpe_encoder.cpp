#include <array>
#include <string>

#include "base/errors.h"
#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/hash_index.h"
#include "tokenizer/merge_table.h"
#include "tokenizer/pair_merger.h"
#include "tokenizer/pre_tokenizers.h"
#include "tokenizer/spelling.h"
#include "tokenizer/word_splitter.h"

namespace keel::text {
namespace {

/// Control codes, and the first bytes of planes that hold no text. A vocabulary trained on text that
/// never had one (SmolLM's) has no token for it, and its own tokenizer skips it.
bool is_skippable(unsigned char byte) {
  return (byte < 0x20 && byte != '\t' && byte != '\n') || byte == 0x7F || byte > 0xF0;
}

class BpeEncoder final : public FragmentEncoder {
 public:
  BpeEncoder(const TokenTable& table, WordSplitter splitter)
      : table_(table), splitter_(std::move(splitter)) {}

  Status load(const Vocabulary& vocabulary, bool whole_words) {
    const SpellingIndex spellings(vocabulary, table_);
    for (std::size_t byte = 0; byte < byte_tokens_.size(); ++byte) {
      const TokenId id = spellings.find(byte_level_spelling(std::string(1, static_cast<char>(byte))));
      byte_tokens_[byte] = id == kNoToken || table_.is_special(id) ? kNoToken : id;
    }
    if (whole_words) load_whole_words(vocabulary);
    KEEL_ASSIGN(merges_, MergeTable::create(vocabulary.merges, spellings, table_));
    return {};
  }

  Status encode(std::string_view fragment, bool /*starts_text*/, std::size_t limit,
                std::vector<TokenId>& ids) const override {
    while (!fragment.empty()) {
      const std::size_t valid = valid_utf8_prefix(fragment);
      if (valid > 0) KEEL_TRY(encode_words(fragment.substr(0, valid), limit, ids));
      if (valid == fragment.size()) break;
      // A byte that is no part of a character keeps its own token, so that decoding gives it back.
      const auto byte = static_cast<unsigned char>(fragment[valid]);
      if (byte_tokens_[byte] == kNoToken) return missing_byte_token(byte, fragment.substr(valid));
      ids.push_back(byte_tokens_[byte]);
      fragment.remove_prefix(valid + 1);
    }
    return {};
  }

 private:
  Status encode_words(std::string_view text, std::size_t limit, std::vector<TokenId>& ids) const {
    std::vector<Symbol> symbols;
    PairMerger merger;
    return splitter_.split(text, [&](std::string_view word) -> Status {
      if (ids.size() > limit) return too_many_tokens(limit);
      if (const auto id = whole_words_.find(word, table_.bytes_at())) {
        ids.push_back(static_cast<TokenId>(*id));
        return {};
      }
      KEEL_TRY(split_into_bytes(word, symbols));
      merger.merge(symbols, merges_);
      for (const Symbol& symbol : symbols) ids.push_back(symbol.id);
      return {};
    });
  }

  void load_whole_words(const Vocabulary& vocabulary) {
    whole_words_ = HashIndex(vocabulary.tokens.size());
    std::string scratch;
    for (TokenId id = 0; id < table_.size(); ++id) {
      scratch.clear();
      if (table_.type(id) == TokenType::kNormal && append_byte_level_bytes(vocabulary.tokens[id], scratch)) {
        whole_words_.insert(id, table_.bytes_at());
      }
    }
  }

  Status split_into_bytes(std::string_view word, std::vector<Symbol>& symbols) const {
    symbols.clear();
    for (std::uint32_t at = 0; at < word.size(); ++at) {
      const auto byte = static_cast<unsigned char>(word[at]);
      if (byte_tokens_[byte] != kNoToken) {
        symbols.push_back({at, at + 1, byte_tokens_[byte]});
      } else if (!is_skippable(byte)) {
        return missing_byte_token(byte, word);
      }
    }
    return {};
  }

  const TokenTable& table_;
  WordSplitter splitter_;
  std::array<TokenId, 256> byte_tokens_{};
  MergeTable merges_;
  HashIndex whole_words_;  ///< Empty unless the pre-tokenizer asks for them.
};

}  // namespace

Result<std::unique_ptr<FragmentEncoder>> make_bpe_encoder(const Vocabulary& vocabulary,
                                                          const TokenTable& table) {
  KEEL_ASSIGN(const PreTokenizer* pre_tokenizer, find_pre_tokenizer(vocabulary.pre_tokenizer));
  KEEL_ASSIGN(WordSplitter splitter, WordSplitter::create(pre_tokenizer->patterns));
  auto encoder = std::make_unique<BpeEncoder>(table, std::move(splitter));
  KEEL_TRY(encoder->load(vocabulary, pre_tokenizer->whole_words && !vocabulary.merges_every_word));
  return encoder;
}

}  // namespace keel::text
