#include <array>
#include <string>

#include "base/errors.h"
#include "base/utf8.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/hash_index.h"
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

/// Finds tokens by their spelling, while the vocabulary is being loaded.
class SpellingIndex {
 public:
  SpellingIndex(const Vocabulary& vocabulary, const TokenTable& table)
      : spelling_at_{vocabulary.tokens}, index_(vocabulary.tokens.size()) {
    // A marker may share a normal token's spelling, and then merges mean the normal one.
    for (const bool markers : {false, true}) {
      for (TokenId id = 0; id < table.size(); ++id) {
        if (table.is_marker(id) == markers) index_.insert(id, spelling_at_);
      }
    }
  }

  TokenId find(std::string_view spelling) const {
    const auto id = index_.find(spelling, spelling_at_);
    return id ? static_cast<TokenId>(*id) : kNoToken;
  }

 private:
  struct SpellingAt {
    std::span<const std::string_view> tokens;
    std::string_view operator()(std::uint32_t id) const { return tokens[id]; }
  };

  SpellingAt spelling_at_;
  HashIndex index_;
};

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
    return load_merges(vocabulary.merges, spellings);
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
      merger.merge(symbols,
                   [this](const Symbol& left, const Symbol& right) { return merge_of(left, right); });
      for (const Symbol& symbol : symbols) ids.push_back(symbol.id);
      return {};
    });
  }

  struct Rule {
    TokenId left;
    TokenId right;
    TokenId result;
  };
  struct PairAt {
    std::span<const Rule> rules;
    std::uint64_t operator()(std::uint32_t rank) const { return pair(rules[rank].left, rules[rank].right); }
  };

  static std::uint64_t pair(TokenId left, TokenId right) {
    return (static_cast<std::uint64_t>(left) << 32) | static_cast<std::uint64_t>(right);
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

  Status load_merges(std::span<const std::string_view> merges, const SpellingIndex& spellings) {
    if (merges.size() > HashIndex::kMaxEntries) {
      return error(StatusCode::kOutOfRange, "{} merges are beyond the limit of {}", merges.size(),
                   HashIndex::kMaxEntries);
    }
    rules_.reserve(merges.size());
    std::string joined;
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      const std::string_view merge = merges[rank];
      const std::size_t space = merge.find(' ', 1);
      if (space == std::string_view::npos || space + 1 == merge.size()) {
        return error(StatusCode::kBadData, "merge {} ('{}') is not two tokens with a space between them",
                     rank, printable(merge));
      }
      const std::string_view left = merge.substr(0, space);
      const std::string_view right = merge.substr(space + 1);
      joined.assign(left).append(right);
      const Rule rule = {spellings.find(left), spellings.find(right), spellings.find(joined)};
      if (rule.left == kNoToken || rule.right == kNoToken || rule.result == kNoToken) {
        const std::string_view missing = rule.left == kNoToken    ? left
                                         : rule.right == kNoToken ? right
                                                                  : joined;
        return error(StatusCode::kBadData, "merge {} ('{}') needs '{}', which is not a token", rank,
                     printable(merge), printable(missing));
      }
      if (!table_.is_special(rule.result)) rules_.push_back(rule);
    }
    ranks_ = HashIndex(rules_.size());
    for (std::uint32_t rank = 0; rank < rules_.size(); ++rank) ranks_.insert(rank, PairAt{rules_});
    return {};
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

  std::optional<Merge> merge_of(const Symbol& left, const Symbol& right) const {
    const auto rank = ranks_.find(pair(left.id, right.id), PairAt{rules_});
    if (!rank) return std::nullopt;
    return Merge{*rank, rules_[*rank].result};
  }

  const TokenTable& table_;
  WordSplitter splitter_;
  std::array<TokenId, 256> byte_tokens_{};
  std::vector<Rule> rules_;  ///< By rank.
  HashIndex ranks_;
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
