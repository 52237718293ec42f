#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel::text {

/// The patterns of Hugging Face's ByteLevel and Digits pre-tokenizers.
inline constexpr std::string_view kByteLevelPattern =
    R"('s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+)";
inline constexpr std::string_view kDigitPattern = R"(\p{N})";
inline constexpr std::string_view kNumberPattern = R"(\p{N}+)";

inline constexpr std::string_view kLlama3Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// How a family of byte-level BPE vocabularies cuts text into words, which no merge crosses.
struct PreTokenizer {
  /// Its values of `tokenizer.ggml.pre`. The first is the one to write.
  std::vector<std::string_view> names;
  /// Spelled as in tokenizer.json, but with CR and LF escaped. Each cuts the pieces that the one before it
  /// left.
  std::vector<std::string_view> patterns;
  /// A word that is a token is not built from merges (`ignore_merges` in tokenizer.json).
  bool whole_words = false;
  /// The default for `tokenizer.ggml.add_bos_token`.
  bool adds_bos = false;
};

std::span<const PreTokenizer> pre_tokenizers();

/// An unknown name is refused, with the known ones.
Result<const PreTokenizer*> find_pre_tokenizer(std::string_view name);
/// All the names, for a message.
std::string pre_tokenizer_names();

/// Names the pre-tokenizer that a well-known list of merges was trained with. Empty for any other list.
std::string_view recognise_pre_tokenizer(std::span<const std::string_view> merges);

}  // namespace keel::text
