#include "tokenizer/pre_tokenizers.h"

#include <algorithm>

#include "base/errors.h"
#include "base/hash.h"
#include "base/no_destructor.h"
#include "base/strings.h"

namespace keel::text {
namespace {

// No pattern may look at a run of characters more than a few times.
constexpr std::string_view kPunctuation = R"([\p{P}$+<=>^~|]+)";
constexpr std::string_view kThreeDigits = "[0-9][0-9][0-9]";
constexpr std::string_view kLlama3 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3})"
                                     R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen2 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N})"
                                    R"(| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kQwen35 = R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N})"
                                     R"(| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

/// A published vocabulary, by the `stable_hash` of its merges with a newline after each.
struct KnownMerges {
  std::uint64_t hash;
  std::string_view pre_tokenizer;
};
constexpr KnownMerges kKnownMerges[] = {
    {0xE9CB995B5ED1931E, "gpt-2"},     {0x418150F3F6746AB1, "llama-bpe"}, {0x891687F62ED8CBD2, "qwen2"},
    {0xE680B79EDA65B03B, "starcoder"}, {0x7424EFD12A3CD81B, "refact"},    {0x6A6829DD28FD59E0, "mpt"},
    {0x3AE119BA60E0D051, "command-r"}, {0x30747FED4C76106B, "smollm"},
};

}  // namespace

std::span<const PreTokenizer> pre_tokenizers() {
  static const NoDestructor<const std::vector<PreTokenizer>> all(std::vector<PreTokenizer>{
      {.names = {"default"}, .patterns = {kPunctuation, kByteLevelPattern, kNumberPattern, kThreeDigits}},
      {.names = {"gpt-2", "phi-2", "mpt", "olmo", "granite-docling", "gigachat", "mellum", "trillion"},
       .patterns = {kByteLevelPattern}},
      {.names = {"smollm", "starcoder", "refact", "command-r", "codeshell", "exaone", "minerva-7b"},
       .patterns = {kDigitPattern, kByteLevelPattern}},
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "pixtral", "lfm2", "midm-2.0"},
       .patterns = {kLlama3},
       .whole_words = true,
       .adds_bos = true},
      {.names = {"dbrx", "smaug-bpe", "glm4"}, .patterns = {kLlama3}},
      {.names = {"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, .patterns = {kQwen2}},
      {.names = {"qwen35"}, .patterns = {kQwen35}},
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}, .whole_words = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .whole_words = true, .adds_bos = true},
  });
  return *all;
}

std::string pre_tokenizer_names() {
  std::vector<std::string_view> known;
  for (const PreTokenizer& each : pre_tokenizers())
    known.insert(known.end(), each.names.begin(), each.names.end());
  std::ranges::sort(known);
  return join(known, ", ");
}

Result<const PreTokenizer*> find_pre_tokenizer(std::string_view name) {
  for (const PreTokenizer& candidate : pre_tokenizers()) {
    if (std::ranges::count(candidate.names, name) > 0) return &candidate;
  }
  return error(StatusCode::kUnsupported, "unknown pre-tokenizer '{}'. Use a model with one of these: {}.",
               printable(name), pre_tokenizer_names());
}

std::string_view recognise_pre_tokenizer(std::span<const std::string_view> merges) {
  if (merges.empty()) return "default";  // With nothing to merge, the borders of words make no difference.
  std::uint64_t hash = kEmptyHash;
  for (const std::string_view merge : merges) hash = stable_hash("\n", stable_hash(merge, hash));
  const auto* known = std::ranges::find(kKnownMerges, hash, &KnownMerges::hash);
  return known != std::end(kKnownMerges) ? known->pre_tokenizer : "";
}

}  // namespace keel::text
