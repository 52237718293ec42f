#include "tokenizer/piece_index.h"

#include "tokenizer/fragment_encoder.h"
#include "tokenizer/spelling.h"

namespace keel::text {

PieceIndex::PieceIndex(const Vocabulary& vocabulary, const TokenTable& table)
    : table_(table), unknown_(vocabulary.unknown), pieces_(vocabulary.tokens.size()) {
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

Status PieceIndex::fall_back(std::string_view character, std::vector<TokenId>& ids) const {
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

}  // namespace keel::text
