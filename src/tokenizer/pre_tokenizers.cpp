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
constexpr std::string_view kKimi =
    R"([\p{Han}]+|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]+)"
    R"([\p{Ll}\p{Lm}\p{Lo}\p{M}&&[^\p{Han}]]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?)"
    R"(|\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr std::string_view kFalconPunctuation = R"([\p{P}$+<=>^~|`]+)";

// DeepSeek's files list characters themselves. They are escaped here, because an editor might normalize them.
constexpr std::string_view kLineEnd = R"([\r\n])";
constexpr std::string_view kDeepSeekCjk = "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+";
constexpr std::string_view kDeepSeekPunctuation =
    "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+";
constexpr std::string_view kDeepSeekLetters =
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF"
    "\u0370-\u0373\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5"
    "\u03F7-\u0481\u048A-\u052F\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA"
    "\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45"
    "\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-\u1FB4\u1FB6-\u1FBC\u1FBE"
    "\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-\u1FFC\u2102"
    "\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139"
    "\u213C-\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3"
    "\uA640-\uA66D\uA680-\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06"
    "\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A\U00010400-\U0001044F\U000104B0-\U000104D3"
    "\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2\U000118A0-\U000118DF"
    "\U0001E900-\U0001E943]+";
constexpr std::string_view kDeepSeek3Cjk = "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+";
constexpr std::string_view kDeepSeek3 =
    R"([!"#$%&'()*+,\-./:;<=>?@\[\\\]^_`{|}~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)"
    R"(| ?[\p{P}\p{S}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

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
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "lfm2", "midm-2.0"},
       .patterns = {kLlama3Pattern},
       .whole_words = true,
       .adds_bos = true},
      {.names = {"glm4", "glm5"}, .patterns = {kLlama3Pattern}, .whole_words = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .patterns = {kLlama3Pattern}},
      {.names = {"qwen2", "deepseek-r1-qwen", "stablelm2", "megrez"}, .patterns = {kQwen2}},
      {.names = {"qwen35"}, .patterns = {kQwen35}},
      {.names = {"gpt-4o"}, .patterns = {kGpt4o}, .whole_words = true},
      {.names = {"tekken", "pixtral"}, .patterns = {kTekken}, .whole_words = true, .adds_bos = true},
      {.names = {"minimax-m2", "kanana2"}, .patterns = {kGpt4o}},
      {.names = {"kimi-k2"}, .patterns = {kKimi}, .whole_words = true},
      {.names = {"falcon"}, .patterns = {kFalconPunctuation, kByteLevelPattern, kThreeDigits}},
      {.names = {"deepseek-llm"},
       .patterns = {kLineEnd, kDeepSeekLetters, kDeepSeekPunctuation, R"(\s+$)", kDeepSeekCjk,
                    kDigitPattern}},
      {.names = {"deepseek-coder"},
       .patterns = {kLineEnd, R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekCjk, kDigitPattern}},
      {.names = {"deepseek-v3", "joyai-llm"}, .patterns = {R"(\p{N}{1,3})", kDeepSeek3Cjk, kDeepSeek3}},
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
