#include "tokenizer/tokenizer.h"

#include <algorithm>
#include <optional>

#include "base/errors.h"
#include "base/utf8.h"
#include "os/text_file.h"
#include "tokenizer/fragment_encoder.h"
#include "tokenizer/marker_finder.h"
#include "tokenizer/nfc.h"
#include "tokenizer/token_table.h"

namespace keel::text {
namespace {

Result<std::unique_ptr<FragmentEncoder>> make_encoder(const Vocabulary& vocabulary, const TokenTable& table) {
  if (vocabulary.algorithm == Algorithm::kSentencePiece) return make_sentencepiece_encoder(vocabulary, table);
  if (vocabulary.algorithm == Algorithm::kCharacterBpe) return make_character_bpe_encoder(vocabulary, table);
  if (vocabulary.algorithm == Algorithm::kWordPiece) return make_wordpiece_encoder(vocabulary, table);
  if (vocabulary.algorithm == Algorithm::kUnigram) return make_unigram_encoder(vocabulary, table);
  return make_bpe_encoder(vocabulary, table);
}

}  // namespace

struct Tokenizer::State {
  State(const Vocabulary& vocabulary, TokenTable tokens)
      : table(std::move(tokens)),
        markers(table, vocabulary),
        bos(vocabulary.bos),
        eos(vocabulary.eos),
        adds_bos(vocabulary.add_bos),
        adds_eos(vocabulary.add_eos),
        drops_text(vocabulary.algorithm == Algorithm::kWordPiece ||
                   vocabulary.algorithm == Algorithm::kUnigram),
        adds_space((drops_text || vocabulary.algorithm == Algorithm::kSentencePiece) &&
                   vocabulary.space_prefix != SpacePrefix::kNever),
        composes(vocabulary.composes) {}

  TokenTable table;
  MarkerFinder markers;
  std::unique_ptr<FragmentEncoder> encoder;
  TokenId bos;
  TokenId eos;
  bool adds_bos;
  bool adds_eos;
  bool drops_text;  ///< Whether a long text may have few tokens, so that no TokenBound holds.
  bool adds_space;
  bool composes;
};

Result<Tokenizer> Tokenizer::create(const Vocabulary& vocabulary) {
  KEEL_ASSIGN(TokenTable table, TokenTable::create(vocabulary));
  auto state = std::make_shared<State>(vocabulary, std::move(table));
  KEEL_ASSIGN(state->encoder, make_encoder(vocabulary, state->table));
  return Tokenizer(std::move(state));
}

Result<std::vector<TokenId>> Tokenizer::encode(std::string_view text, const EncodeOptions& options) const {
  const Segment whole = {text, true};
  return encode(std::span(&whole, 1), options);
}

Result<std::vector<TokenId>> Tokenizer::encode(std::span<const Segment> segments,
                                               const EncodeOptions& options) const {
  std::size_t size = 0;
  for (const Segment& segment : segments) size += segment.text.size();
  if (size > kMaxTextBytes) {
    return error(StatusCode::kOutOfRange,
                 "the text has {}, and at most {} can be tokenized at once. Split it.", format_bytes(size),
                 format_bytes(kMaxTextBytes));
  }
  std::string text;
  std::vector<MarkerAccess> access;
  for (const Segment& segment : segments) {
    text += segment.text;
    const bool trusted = options.parse_special && segment.parse_special;
    access.resize(text.size(), segment.is_literal ? MarkerAccess::kNone
                               : trusted          ? MarkerAccess::kAll
                                                  : MarkerAccess::kUserDefined);
  }

  std::optional<TokenBound> bound;
  const bool is_limited = options.context_length > 0 && size > kAlwaysEncodedBytes;
  if (is_limited && !state_->drops_text) bound.emplace(state_->table);
  const std::size_t limit = is_limited ? options.context_length : SIZE_MAX;

  std::vector<TokenId> ids;
  const auto encode_between = [&](std::size_t begin, std::size_t end) -> Status {
    if (begin == end) return {};
    std::string_view fragment = std::string_view(text).substr(begin, end - begin);
    const std::string composed = state_->composes ? to_nfc(fragment) : "";
    if (state_->composes) fragment = composed;
    if (bound && (ids.size() > limit || bound->exceeds(fragment, limit - ids.size())))
      return too_many_tokens(limit);
    return state_->encoder->encode(fragment, begin == 0, limit, ids);
  };
  if (options.add_bos && adds_bos()) ids.push_back(bos());
  std::size_t done = 0;
  for (const Symbol& marker : state_->markers.find(text, std::move(access))) {
    KEEL_TRY(encode_between(done, marker.begin));
    ids.push_back(marker.id);
    done = marker.end;
  }
  KEEL_TRY(encode_between(done, text.size()));
  if (options.add_eos && adds_eos()) ids.push_back(eos());
  return ids;
}

std::set<std::string_view> Tokenizer::user_defined_in(std::string_view text) const {
  std::set<std::string_view> spellings;
  for (const Symbol& marker :
       state_->markers.find(text, std::vector(text.size(), MarkerAccess::kUserDefined)))
    spellings.insert(state_->table.bytes(marker.id));
  return spellings;
}

std::string_view Tokenizer::piece(TokenId id, bool show_special) const {
  const TokenTable& table = state_->table;
  if (!table.contains(id) || (table.is_special(id) && !show_special)) return {};
  return table.bytes(id);
}

std::string Tokenizer::decode(std::span<const TokenId> ids, bool show_special) const {
  std::string text;
  Utf8Stream stream;
  for (const TokenId id : ids) text += stream.push(piece(id, show_special));
  text += stream.finish();
  if (state_->adds_space && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::size_t Tokenizer::size() const { return static_cast<std::size_t>(state_->table.size()); }
TokenId Tokenizer::bos() const { return state_->bos; }
TokenId Tokenizer::eos() const { return state_->eos; }
bool Tokenizer::adds_bos() const { return state_->adds_bos; }
bool Tokenizer::adds_eos() const { return state_->adds_eos; }
std::span<const TokenId> Tokenizer::end_tokens() const { return state_->table.end_tokens(); }

bool Tokenizer::ends_generation(TokenId id) const {
  const std::span<const TokenId> ids = end_tokens();
  return std::binary_search(ids.begin(), ids.end(), id);
}

}  // namespace keel::text
