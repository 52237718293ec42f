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
/// Of a Metaspace pre-tokenizer.
inline constexpr std::string_view kPrependScheme = "tokenizer.keel.prepend_scheme";

}  // namespace keel::models::vocabulary_keys
