#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

namespace keel::text {

using TokenId = std::int32_t;
inline constexpr TokenId kNoToken = -1;

/// The values are GGUF's.
enum class TokenType : std::uint8_t {
  kNormal = 1,
  kUnknown = 2,
  kControl = 3,      ///< A marker, recognised in text only on request.
  kUserDefined = 4,  ///< A marker that is always recognised.
  kUnused = 5,
  kByte = 6,  ///< Spelled "<0x0A>".
};

enum class Algorithm : std::uint8_t {
  kByteLevelBpe,
  kSentencePiece,
  kCharacterBpe,  ///< Gemma 4's, which has SentencePiece's tokens but a list of merges.
  kWordPiece,     ///< BERT's. GGUF spells the start of a word with a space in front, as SentencePiece does.
  kUnigram,       ///< SentencePiece's other algorithm, which takes the most likely sequence of tokens.
};

/// Where SentencePiece inserts a space. A fragment is a stretch of text between markers.
enum class SpacePrefix : std::uint8_t {
  kNever,
  kEveryFragment,
  kEveryFragmentWithoutOne,
  kFirstFragmentWithoutOne,  ///< Only at the very start of the text.
};

/// What Unigram does with white space.
enum class SpaceRuns : std::uint8_t {
  kKept,
  kCollapsed,  ///< Each run becomes one space.
  kTrimmed,    ///< So it does, except that a run at the end is dropped.
};

/// What a model file says about its tokenizer. The strings need only outlive `Tokenizer::create`.
struct Vocabulary {
  Algorithm algorithm = Algorithm::kByteLevelBpe;
  std::vector<std::string_view> tokens;  ///< As GGUF spells them; the index is the id.
  std::vector<TokenType> types;          ///< One per token; empty if all are normal.

  std::string_view pre_tokenizer = "default";  ///< Byte-level BPE only.
  std::vector<std::string_view> merges;        ///< BPE only: "left right", the first applied first.

  std::vector<float> scores;  ///< SentencePiece and Unigram only: one per token; empty if all are zero.
  SpacePrefix space_prefix = SpacePrefix::kEveryFragment;  ///< Likewise.

  SpaceRuns space_runs = SpaceRuns::kKept;   ///< Unigram only.
  std::span<const std::byte> character_map;  ///< Unigram only: see CharacterMap. It may be empty.
  bool lowercases = false;                   ///< WordPiece only.
  bool strips_accents = false;               ///< WordPiece only.

  TokenId bos = kNoToken;
  TokenId eos = kNoToken;
  TokenId unknown = kNoToken;
  bool add_bos = false;
  bool add_eos = false;
  /// Tokens that end generation, besides `eos` and those with a well-known spelling.
  std::vector<TokenId> end_tokens;
  /// Phi-3's rule: most markers swallow the white space that follows them.
  bool rstrip_by_default = false;
  std::vector<TokenId> rstrip_markers;  ///< These markers swallow the white space after them in any case.
  std::vector<TokenId> lstrip_markers;  ///< These swallow the white space before them.
  bool merges_every_word = false;       ///< Even where the pre-tokenizer would take a word that is a token.
  bool composes = false;                ///< Whether text is put into Unicode's form NFC.
};

}  // namespace keel::text
