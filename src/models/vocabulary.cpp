#include "models/vocabulary.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <iterator>
#include <limits>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "keel/base/log.h"
#include "models/settings.h"
#include "models/vocabulary_keys.h"
#include "tokenizer/pre_tokenizers.h"

namespace keel::models {
namespace {

namespace keys = vocabulary_keys;
using formats::Metadata;
using text::kNoToken;
using text::TokenId;
using text::TokenType;
using text::Vocabulary;

constexpr std::array<std::string_view, 5> kEndTokenKeys = {
    keys::kEot, keys::kEom, "tokenizer.ggml.fim_pad_token_id", "tokenizer.ggml.fim_rep_token_id",
    "tokenizer.ggml.fim_sep_token_id"};

/// What llama.cpp reads under `tokenizer.ggml.`, and Keel does not apply.
constexpr InertKey kInertTokenizerKeys[] = {
    {"clean_spaces"},  // Llama 3 has it, and neither llama.cpp nor transformers applies it to generated text.
    {"dna_auto_tags", "0", "tokenizers for DNA"},
};
constexpr InertKey kKeysOfWordPiece[] = {{"normalizer.lowercase", "0", "that normalizer"},
                                         {"normalizer.strip_accents", "0", "that normalizer"}};
constexpr InertKey kKeysOfUnigram[] = {{"precompiled_charsmap", "0", "that normalizer"},
                                       {"remove_extra_whitespaces", "0", "that normalizer"}};
constexpr InertKey kInertBpeKeys[] = {
    {"add_space_prefix", "0", "a space in front of BPE"},
    {"metaspace.prepend_scheme", "never", "a space in front of BPE"},
};

Result<std::vector<std::string_view>> read_strings(const Metadata& metadata, std::string_view key) {
  KEEL_ASSIGN(const auto strings, metadata.strings(key));
  return std::vector<std::string_view>(strings.begin(), strings.end());
}

Result<std::vector<TokenType>> read_types(const Metadata& metadata) {
  std::vector<TokenType> types;
  if (!metadata.contains(keys::kTypes)) return types;
  KEEL_ASSIGN(const std::vector<std::int32_t> numbers, metadata.integers(keys::kTypes));
  types.reserve(numbers.size());
  for (const std::int32_t number : numbers) {
    if (number < 0 || number > static_cast<std::int32_t>(TokenType::kByte)) {
      return error(StatusCode::kBadData, "token {} has the unknown type {}", types.size(), number);
    }
    types.push_back(number == 0 ? TokenType::kNormal : static_cast<TokenType>(number));
  }
  return types;
}

/// Published files hold stray ids that do no harm. One is an error only if it would be `inserted`.
Result<TokenId> read_id(const Metadata& metadata, std::string_view key, const Vocabulary& vocabulary,
                        TokenId fallback = kNoToken, bool inserted = false) {
  const auto count = static_cast<std::int64_t>(vocabulary.tokens.size());
  if (fallback >= count) fallback = kNoToken;
  KEEL_ASSIGN(const std::int64_t id, metadata.integer(key, fallback));
  if (id >= 0 && id < count) return static_cast<TokenId>(id);
  if (id == kNoToken || id == std::numeric_limits<std::uint32_t>::max()) return fallback;
  const Status stray = error(StatusCode::kBadData, "{} is {}, outside the {} tokens", key, id, count);
  if (inserted) return stray;
  log_message(LogLevel::kWarning, fmt::format("{}; ignoring it", stray.message()));
  return fallback;
}

Status read_byte_level_bpe(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.algorithm = text::Algorithm::kByteLevelBpe;
  // Writers leave out an empty array, and a vocabulary of the bytes alone needs no merges.
  if (metadata.contains(keys::kMerges)) {
    KEEL_ASSIGN(vocabulary.merges, read_strings(metadata, keys::kMerges));
  } else if (vocabulary.tokens.size() > 512) {
    return error(StatusCode::kBadData, "{} is missing", keys::kMerges);
  }
  KEEL_ASSIGN(vocabulary.pre_tokenizer, metadata.string(keys::kPre, ""));
  if (vocabulary.pre_tokenizer.empty())
    vocabulary.pre_tokenizer = text::recognise_pre_tokenizer(vocabulary.merges);
  if (vocabulary.pre_tokenizer.empty()) {
    return error(StatusCode::kUnsupported,
                 "the file does not name its pre-tokenizer, and Keel does not recognise its vocabulary. A "
                 "guess "
                 "would give wrong tokens. Use a newer conversion of the model, or set {} to one of: {}.",
                 keys::kPre, text::pre_tokenizer_names())
        .with_cause(Cause::kNoPreTokenizer);
  }
  KEEL_ASSIGN(const text::PreTokenizer* pre_tokenizer, text::find_pre_tokenizer(vocabulary.pre_tokenizer));
  vocabulary.add_bos = pre_tokenizer->adds_bos;
  return {};
}

Result<text::SpacePrefix> read_space_prefix(const Metadata& metadata) {
  KEEL_ASSIGN(const bool adds_space, metadata.boolean(keys::kAddSpacePrefix, true));
  const std::string_view scheme_key = metadata.contains(keys::kPrependScheme)
                                          ? keys::kPrependScheme
                                          : "tokenizer.ggml.metaspace.prepend_scheme";
  KEEL_ASSIGN(const std::string_view scheme, metadata.string(scheme_key, ""));
  if (!adds_space || scheme == "never") return text::SpacePrefix::kNever;
  if (scheme.empty()) return text::SpacePrefix::kEveryFragment;
  if (scheme == "always") return text::SpacePrefix::kEveryFragmentWithoutOne;
  if (scheme == "first") return text::SpacePrefix::kFirstFragmentWithoutOne;
  return error(StatusCode::kBadData, "{} is '{}', not 'always' or 'first'", scheme_key, printable(scheme));
}

Status read_sentencepiece(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.algorithm = text::Algorithm::kSentencePiece;
  vocabulary.unknown = 0;
  vocabulary.bos = 1;
  vocabulary.eos = 2;
  vocabulary.add_bos = true;
  KEEL_ASSIGN(vocabulary.space_prefix, read_space_prefix(metadata));
  if (metadata.contains(keys::kScores)) {
    KEEL_ASSIGN(vocabulary.scores, metadata.reals(keys::kScores));
  }
  return {};
}

Status read_character_bpe(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.algorithm = text::Algorithm::kCharacterBpe;
  if (!metadata.contains(keys::kMerges)) return error(StatusCode::kBadData, "{} is missing", keys::kMerges);
  KEEL_ASSIGN(vocabulary.merges, read_strings(metadata, keys::kMerges));
  return {};
}

Status read_wordpiece(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.algorithm = text::Algorithm::kWordPiece;
  vocabulary.unknown = 100;
  vocabulary.add_bos = vocabulary.add_eos = true;
  KEEL_ASSIGN(vocabulary.bos, read_id(metadata, "tokenizer.ggml.cls_token_id", vocabulary, 101));
  KEEL_ASSIGN(vocabulary.lowercases, metadata.boolean(keys::kLowercases, true));
  KEEL_ASSIGN(vocabulary.strips_accents, metadata.boolean(keys::kStripsAccents, vocabulary.lowercases));
  return {};
}

Status read_unigram(const Metadata& metadata, Vocabulary& vocabulary) {
  vocabulary.algorithm = text::Algorithm::kUnigram;
  vocabulary.unknown = 2;
  vocabulary.eos = 1;
  vocabulary.add_eos = true;
  KEEL_ASSIGN(vocabulary.scores, metadata.reals(keys::kScores));
  KEEL_ASSIGN(vocabulary.space_prefix, read_space_prefix(metadata));
  KEEL_ASSIGN(const bool removes, metadata.boolean(keys::kRemovesExtraSpaces, false));
  KEEL_ASSIGN(const bool keeps_last, metadata.boolean(keys::kKeepsLastSpace, false));
  if (removes) vocabulary.space_runs = keeps_last ? text::SpaceRuns::kCollapsed : text::SpaceRuns::kTrimmed;
  const formats::MetadataValue* map = metadata.find(keys::kCharacterMap);
  if (map == nullptr) return {};
  if (size_of(map->type()) != 1)
    return error(StatusCode::kBadData, "{} is {}, not bytes", keys::kCharacterMap, map->type_name());
  vocabulary.character_map = map->number_bytes();
  return {};
}

/// The first conversions of Gemma 4 say to add no BOS, but the model needs one, and llama.cpp adds it.
Status restore_gemma4_bos(const Metadata& metadata, Vocabulary& vocabulary) {
  KEEL_ASSIGN(const bool is_meant, metadata.boolean(keys::kOmitsBos, false));
  if (vocabulary.add_bos || is_meant || vocabulary.bos == kNoToken) return {};
  if (metadata.contains(keys::kAddBos)) {
    log_message(LogLevel::kWarning,
                fmt::format("{} is false, but Gemma 4 needs BOS; adding it unless {} is true", keys::kAddBos,
                            keys::kOmitsBos));
  }
  vocabulary.add_bos = true;
  return {};
}

/// Replaces the algorithm's defaults with what the file says.
Status read_special_tokens(const Metadata& metadata, Vocabulary& vocabulary) {
  KEEL_ASSIGN(vocabulary.add_bos, metadata.boolean(keys::kAddBos, vocabulary.add_bos));
  KEEL_ASSIGN(vocabulary.add_eos, metadata.boolean(keys::kAddEos, vocabulary.add_eos));
  KEEL_ASSIGN(vocabulary.bos, read_id(metadata, keys::kBos, vocabulary, vocabulary.bos, vocabulary.add_bos));
  KEEL_ASSIGN(vocabulary.eos, read_id(metadata, keys::kEos, vocabulary, vocabulary.eos, vocabulary.add_eos));
  if (vocabulary.algorithm == text::Algorithm::kWordPiece) {
    // llama.cpp ends each text with the separator, whatever the file says about EOS.
    KEEL_ASSIGN(vocabulary.eos, read_id(metadata, keys::kSeparator, vocabulary, 102, true));
    vocabulary.add_eos = vocabulary.add_bos;
  }
  KEEL_ASSIGN(vocabulary.unknown, read_id(metadata, keys::kUnknown, vocabulary, vocabulary.unknown));
  for (const std::string_view key : kEndTokenKeys) {
    KEEL_ASSIGN(const TokenId id, read_id(metadata, key, vocabulary));
    if (id != kNoToken) vocabulary.end_tokens.push_back(id);
  }
  if (metadata.contains(keys::kEndTokens)) {
    KEEL_ASSIGN(const std::vector<TokenId> ids, metadata.integers(keys::kEndTokens));
    std::ranges::copy_if(ids, std::back_inserter(vocabulary.end_tokens),
                         [&](TokenId id) { return id >= 0 && id < std::ssize(vocabulary.tokens); });
  }
  KEEL_ASSIGN(const bool has_nfc, metadata.boolean("tokenizer.ggml.normalizer.nfc", false));
  KEEL_ASSIGN(vocabulary.composes, metadata.boolean(keys::kComposes, has_nfc));
  KEEL_ASSIGN(vocabulary.merges_every_word, metadata.boolean(keys::kMergesEveryWord, false));
  if (metadata.contains(keys::kLstripMarkers)) {
    KEEL_ASSIGN(vocabulary.lstrip_markers, metadata.integers(keys::kLstripMarkers));
  }
  if (metadata.contains(keys::kRstripMarkers)) {
    KEEL_ASSIGN(vocabulary.rstrip_markers, metadata.integers(keys::kRstripMarkers));
    return {};
  }
  KEEL_ASSIGN(const std::string_view name, metadata.string("general.name", ""));
  const std::string lower_name = ascii_lower(name);
  vocabulary.rstrip_by_default =
      lower_name.find("phi-3") != std::string::npos || lower_name.find("phi3") != std::string::npos;
  return {};
}

/// By the value of `tokenizer.ggml.model`.
struct TokenizerKind {
  std::string_view name;
  Status (*read)(const Metadata& metadata, Vocabulary& vocabulary);
};
constexpr TokenizerKind kTokenizerKinds[] = {{"gpt2", read_byte_level_bpe},
                                             {"llama", read_sentencepiece},
                                             {"gemma4", read_character_bpe},
                                             {"bert", read_wordpiece},
                                             {"t5", read_unigram}};

Result<text::Tokenizer> load(const Metadata& metadata) {
  KEEL_ASSIGN(const std::string_view model, metadata.string(keys::kModel, "none"));
  if (model == "none" || model == "no_vocab") {
    return error(StatusCode::kNotFound, "the model has no tokenizer, so it takes token ids but not text");
  }
  const TokenizerKind* kind = std::ranges::find(kTokenizerKinds, model, &TokenizerKind::name);
  if (kind == std::end(kTokenizerKinds)) {
    return error(StatusCode::kUnsupported,
                 "unknown tokenizer '{}'. Use a model with byte-level BPE ('gpt2'), SentencePiece ('llama'), "
                 "Gemma 4's BPE ('gemma4'), WordPiece ('bert') or Unigram ('t5').",
                 printable(model));
  }
  Settings settings(metadata, "tokenizer.ggml.");
  settings.refuse_unless_inert(kInertTokenizerKeys);
  if (model != "bert") settings.refuse_unless_inert(kKeysOfWordPiece);
  if (model != "t5") settings.refuse_unless_inert(kKeysOfUnigram);
  if (model == "gpt2" || model == "gemma4") settings.refuse_unless_inert(kInertBpeKeys);
  KEEL_TRY(settings.status());

  Vocabulary vocabulary;
  KEEL_ASSIGN(vocabulary.tokens, read_strings(metadata, keys::kTokens));
  KEEL_ASSIGN(vocabulary.types, read_types(metadata));
  KEEL_TRY(kind->read(metadata, vocabulary));
  KEEL_TRY(read_special_tokens(metadata, vocabulary));
  if (model == "gemma4") KEEL_TRY(restore_gemma4_bos(metadata, vocabulary));
  return text::Tokenizer::create(vocabulary);
}

}  // namespace

Result<text::Tokenizer> load_tokenizer(const Metadata& metadata) {
  Result<text::Tokenizer> tokenizer = load(metadata);
  if (tokenizer.status().code() != StatusCode::kBadData) return tokenizer;
  std::string_view cause = tokenizer.status().message();
  if (cause.ends_with(formats::kUseAnotherConversion)) return tokenizer;
  if (cause.ends_with('.')) cause.remove_suffix(1);
  return error(StatusCode::kBadData, "the vocabulary is damaged: {}. Download or convert the model again.",
               cause);
}

}  // namespace keel::models
