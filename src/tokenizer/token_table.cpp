#include "tokenizer/token_table.h"

#include <algorithm>

#include "base/errors.h"
#include "tokenizer/hash_index.h"
#include "tokenizer/known_markers.h"
#include "tokenizer/spelling.h"

namespace keel::text {
namespace {

constexpr std::size_t kMaxSpellingBytes = std::size_t{1} << 30;

Status check_ids(const Vocabulary& vocabulary) {
  const auto check = [&](std::string_view role, TokenId id) -> Status {
    if (id >= 0 && static_cast<std::size_t>(id) < vocabulary.tokens.size()) return {};
    return error(StatusCode::kBadData, "the {} token's id {} is outside the {} tokens", role, id,
                 vocabulary.tokens.size());
  };
  if (vocabulary.add_bos && vocabulary.bos == kNoToken) {
    return {StatusCode::kBadData, "a BOS token is to be added, but none is named"};
  }
  if (vocabulary.add_eos && vocabulary.eos == kNoToken) {
    return {StatusCode::kBadData, "an EOS token is to be added, but none is named"};
  }
  if (vocabulary.bos != kNoToken) KEEL_TRY(check("BOS", vocabulary.bos));
  if (vocabulary.eos != kNoToken) KEEL_TRY(check("EOS", vocabulary.eos));
  if (vocabulary.unknown != kNoToken) KEEL_TRY(check("unknown", vocabulary.unknown));
  for (const TokenId id : vocabulary.end_tokens) KEEL_TRY(check("end", id));
  return {};
}

}  // namespace

Result<TokenTable> TokenTable::create(const Vocabulary& vocabulary) {
  const std::size_t count = vocabulary.tokens.size();
  std::size_t spelling_bytes = 0;
  for (const std::string_view token : vocabulary.tokens) spelling_bytes += token.size();
  if (count == 0) return error(StatusCode::kBadData, "the token list is empty");
  if (count > HashIndex::kMaxEntries || spelling_bytes > kMaxSpellingBytes) {
    return error(StatusCode::kOutOfRange, "{} tokens in {} are beyond the limit of {} tokens in {}", count,
                 format_bytes(spelling_bytes), HashIndex::kMaxEntries, format_bytes(kMaxSpellingBytes));
  }
  if (!vocabulary.types.empty() && vocabulary.types.size() != count) {
    return error(StatusCode::kBadData, "there are {} tokens but {} token types", count,
                 vocabulary.types.size());
  }
  KEEL_TRY(check_ids(vocabulary));

  TokenTable table;
  table.bytes_.reserve(spelling_bytes);
  table.offsets_.reserve(count + 1);
  table.types_.reserve(count);
  for (std::size_t id = 0; id < count; ++id) {
    const TokenType type = vocabulary.types.empty() ? TokenType::kNormal : vocabulary.types[id];
    KEEL_TRY(table.add(vocabulary.tokens[id], type, vocabulary));
  }
  table.settle_end_tokens(vocabulary);
  return table;
}

Status TokenTable::add(std::string_view spelling, TokenType type, const Vocabulary& vocabulary) {
  const TokenId id = size();
  // Qwen and Gemma have HTML's tag. SentencePiece's own is token 2, whatever its type.
  const bool is_html = spelling == "</s>" && type != TokenType::kControl && id != 2 && id != vocabulary.eos;
  const MarkerRole role = is_html ? MarkerRole::kNone : role_by_spelling(spelling);
  if (role != MarkerRole::kNone) type = TokenType::kControl;
  if (role == MarkerRole::kEndsGeneration) end_tokens_.push_back(id);
  types_.push_back(type);

  if (is_marker(id)) {
    if (spelling.empty()) return error(StatusCode::kBadData, "special token {} is empty", id);
    if (spelling.size() > kMaxMarkerBytes) {
      return error(StatusCode::kOutOfRange, "special token {} has {} bytes, and the limit is {}", id,
                   spelling.size(), kMaxMarkerBytes);
    }
    bytes_ += spelling;
  } else if (type == TokenType::kByte) {
    const auto byte = parse_byte_token(spelling);
    if (!byte) {
      return error(StatusCode::kBadData, "byte token {} is '{}', not of the form <0x0A>", id,
                   printable(spelling));
    }
    bytes_ += static_cast<char>(*byte);
  } else if (type == TokenType::kNormal) {
    if (vocabulary.algorithm != Algorithm::kByteLevelBpe) {
      append_with_spaces(spelling, bytes_);
    } else if (!append_byte_level_bytes(spelling, bytes_)) {
      bytes_ += spelling;
    }
  }
  offsets_.push_back(static_cast<std::uint32_t>(bytes_.size()));
  return {};
}

void TokenTable::settle_end_tokens(const Vocabulary& vocabulary) {
  end_tokens_.insert(end_tokens_.end(), vocabulary.end_tokens.begin(), vocabulary.end_tokens.end());
  if (vocabulary.eos != kNoToken) end_tokens_.push_back(vocabulary.eos);
  std::sort(end_tokens_.begin(), end_tokens_.end());
  end_tokens_.erase(std::unique(end_tokens_.begin(), end_tokens_.end()), end_tokens_.end());

  // In the Harmony format, <|end|> closes one message of several, and the answer goes on.
  const auto spelled = [this](std::string_view spelling) {
    return [this, spelling](TokenId id) { return bytes(id) == spelling; };
  };
  if (std::any_of(end_tokens_.begin(), end_tokens_.end(), spelled("<|return|>")) &&
      std::any_of(end_tokens_.begin(), end_tokens_.end(), spelled("<|call|>"))) {
    std::erase_if(end_tokens_, spelled("<|end|>"));
  }
}

}  // namespace keel::text
