#pragma once

#include <string_view>

/// The GGUF keys that describe a tokenizer.
namespace keel::models::vocabulary_keys {

inline constexpr std::string_view kModel = "tokenizer.ggml.model";
inline constexpr std::string_view kPre = "tokenizer.ggml.pre";
inline constexpr std::string_view kTokens = "tokenizer.ggml.tokens";
inline constexpr std::string_view kTypes = "tokenizer.ggml.token_type";
inline constexpr std::string_view kScores = "tokenizer.ggml.scores";
inline constexpr std::string_view kMerges = "tokenizer.ggml.merges";
inline constexpr std::string_view kBos = "tokenizer.ggml.bos_token_id";
inline constexpr std::string_view kEos = "tokenizer.ggml.eos_token_id";
inline constexpr std::string_view kEot = "tokenizer.ggml.eot_token_id";
inline constexpr std::string_view kEom = "tokenizer.ggml.eom_token_id";
inline constexpr std::string_view kUnknown = "tokenizer.ggml.unknown_token_id";
inline constexpr std::string_view kPadding = "tokenizer.ggml.padding_token_id";
inline constexpr std::string_view kAddBos = "tokenizer.ggml.add_bos_token";
inline constexpr std::string_view kAddEos = "tokenizer.ggml.add_eos_token";
inline constexpr std::string_view kAddSpacePrefix = "tokenizer.ggml.add_space_prefix";
inline constexpr std::string_view kSeparator = "tokenizer.ggml.seperator_token_id";  // GGUF's spelling.
/// Whether a second separator stands between the texts of a pair.
inline constexpr std::string_view kAddSeparator = "tokenizer.ggml.add_sep_token";
inline constexpr std::string_view kTokenTypeCount = "tokenizer.ggml.token_type_count";
inline constexpr std::string_view kLowercases = "tokenizer.ggml.normalizer.lowercase";
inline constexpr std::string_view kStripsAccents = "tokenizer.ggml.normalizer.strip_accents";
inline constexpr std::string_view kCharacterMap = "tokenizer.ggml.precompiled_charsmap";
inline constexpr std::string_view kRemovesExtraSpaces = "tokenizer.ggml.remove_extra_whitespaces";
/// Any number of tokens that end generation, as ollama lists them.
inline constexpr std::string_view kEndTokens = "tokenizer.ggml.eos_token_ids";
/// Tokens that are never generated.
inline constexpr std::string_view kSuppressedTokens = "tokenizer.ggml.suppress_tokens";
inline constexpr std::string_view kChatTemplate = "tokenizer.chat_template";
inline constexpr std::string_view kChatTemplateNames = "tokenizer.chat_templates";

// Keel's own keys, which other readers ignore.
inline constexpr std::string_view kComposes = "tokenizer.keel.nfc";
/// The added tokens with `rstrip`.
inline constexpr std::string_view kRstripMarkers = "tokenizer.keel.rstrip_token_ids";
/// And with `lstrip`.
inline constexpr std::string_view kLstripMarkers = "tokenizer.keel.lstrip_token_ids";
/// Set if `ignore_merges` is false, and the pre-tokenizer's name says otherwise.
inline constexpr std::string_view kMergesEveryWord = "tokenizer.keel.merges_every_word";
/// Set if a Gemma 4 tokenizer really adds no BOS. Many of its GGUF files say so by mistake in kAddBos.
inline constexpr std::string_view kOmitsBos = "tokenizer.keel.omits_bos";
/// Set if Unigram removes extra spaces, but keeps one at the end.
inline constexpr std::string_view kKeepsLastSpace = "tokenizer.keel.keeps_last_space";
/// Of a pair of texts: the separators between the two, and the token type of the second.
inline constexpr std::string_view kPairForm = "tokenizer.keel.pair_form";
/// Of a Metaspace pre-tokenizer.
inline constexpr std::string_view kPrependScheme = "tokenizer.keel.prepend_scheme";

}  // namespace keel::models::vocabulary_keys
