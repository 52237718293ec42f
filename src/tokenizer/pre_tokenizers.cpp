#include "tokenizer/pre_tokenizers.h"

#include <algorithm>

#include "base/errors.h"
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
constexpr std::string_view kTekken =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*)"
    R"(|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kGpt4o =
    R"([^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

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
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}, .whole_words = true},
      {.names = {"tekken"}, .patterns = {kTekken}, .whole_words = true, .adds_bos = true},
  });
  return *all;
}

Result<const PreTokenizer*> find_pre_tokenizer(std::string_view name) {
  std::vector<std::string_view> known;
  for (const PreTokenizer& candidate : pre_tokenizers()) {
    const auto& names = candidate.names;
    if (std::find(names.begin(), names.end(), name) != names.end()) return &candidate;
    known.insert(known.end(), names.begin(), names.end());
  }
  std::sort(known.begin(), known.end());
  return error(StatusCode::kUnsupported, "unknown pre-tokenizer '{}'. Use a model with one of these: {}.",
               printable(name), join(known, ", "));
}

}  // namespace keel::text
