#include "models/hf/tokenizer_tiktoken.h"

#include <algorithm>
#include <optional>
#include <span>
#include <vector>

#include "base/errors.h"
#include "base/strings.h"
#include "formats/wrong_file.h"
#include "models/hf/tokenizer_pipeline.h"
#include "os/files.h"
#include "tokenizer/hash_index.h"
#include "tokenizer/pair_merger.h"
#include "tokenizer/pre_tokenizers.h"
#include "tokenizer/spelling.h"

namespace keel::models {
namespace {

constexpr std::size_t kMaxTiktokenFileBytes = std::size_t{16} << 20;
constexpr std::size_t kMaxTiktokenBytes = 1024;
constexpr std::size_t kReservedTiktokens = 256;

/// The file has no pattern. That is in the folder's Python code, so only known code can be followed.
Status check_tiktoken_class(const Json& config) {
  const std::string_view name = config["auto_map"]["AutoTokenizer"].element(0).string().value_or("");
  if (name.ends_with("tokenization_kimi.TikTokenTokenizer") ||
      name.ends_with("tokenization_moonshot.TikTokenTokenizer"))
    return {};
  return unsupported_hf_feature(
      fmt::format("a tiktoken model for other code than Kimi's (auto_map in tokenizer_config.json is {})",
                  config["auto_map"].excerpt()));
}

/// Each line has a token's bytes in base64, and its rank, which is also its id.
Result<std::vector<std::string>> parse_ranks(std::string_view contents) {
  const std::vector<std::string_view> lines = list_items(contents, '\n');
  std::vector<std::string> tokens(lines.size());
  for (const std::string_view line : lines) {
    const std::size_t space = std::min(line.find(' '), line.size());
    const auto bytes = from_base64(line.substr(0, space));
    const auto rank = parse_number<std::size_t>(trim(line.substr(space)));
    if (!bytes || bytes->empty() || bytes->size() > kMaxTiktokenBytes || !rank) {
      return error(
          StatusCode::kBadData,
          "the line '{}' is not a token of up to {} bytes in base64 and a rank. Download the file again.",
          printable(line), kMaxTiktokenBytes);
    }
    if (*rank >= tokens.size() || !tokens[*rank].empty()) {
      return error(StatusCode::kBadData,
                   "the rank {} is repeated, or beyond the {} tokens. Download the file again.", *rank,
                   tokens.size());
    }
    tokens[*rank] = *bytes;
  }
  return tokens;
}

/// tiktoken joins any two neighbours that make a token, the lowest rank first. A token's bytes are joined in
/// the same order wherever they stand, so only one pair can ever make it: the last that is left of it alone.
Result<std::vector<std::string>> derive_merges(std::span<const std::string> tokens) {
  const auto bytes_at = [&](std::uint32_t id) { return std::string_view(tokens[id]); };
  text::HashIndex ranks(tokens.size());
  for (std::uint32_t id = 0; id < tokens.size(); ++id) {
    ranks.insert(id, bytes_at);
    if (ranks.find(bytes_at(id), bytes_at) != id)
      return error(StatusCode::kBadData, "the token of rank {} is listed twice. Download the file again.",
                   id);
  }
  std::vector<std::string> merges;
  std::vector<text::Symbol> parts;
  text::PairMerger merger;
  for (const std::string_view token : tokens) {
    parts.clear();
    for (std::uint32_t at = 0; at < token.size(); ++at) parts.push_back({at, at + 1});
    merger.merge(parts,
                 [&](const text::Symbol& left, const text::Symbol& right) -> std::optional<text::Merge> {
                   const std::string_view joined = token.substr(left.begin, right.end - left.begin);
                   const auto rank = ranks.find(joined, bytes_at);
                   if (!rank || joined.size() == token.size()) return std::nullopt;
                   return text::Merge{*rank};
                 });
    if (parts.size() != 2) continue;
    merges.push_back(
        json_string(fmt::format("{} {}", text::byte_level_spelling(token.substr(0, parts[0].end)),
                                text::byte_level_spelling(token.substr(parts[0].end)))));
  }
  return merges;
}

/// The special tokens follow the ordinary ones. A file that was cut at the end of a line leaves a gap.
Status check_no_gap(const Json& config, std::size_t count) {
  std::size_t first = SIZE_MAX;
  for (const auto& [key, token] : config["added_tokens_decoder"].members())
    first = std::min(first, parse_number<std::size_t>(key).value_or(SIZE_MAX));
  if (first == SIZE_MAX || (first >= count && first < count + kReservedTiktokens)) return {};
  return error(StatusCode::kBadData,
               "there are {} tokens, but the special tokens of tokenizer_config.json start at {}. Download "
               "both files again.",
               count, first);
}

Result<Json> as_tokenizer_json(std::string_view contents, const Json& config, std::size_t vocab_size) {
  KEEL_TRY(check_tiktoken_class(config));
  KEEL_ASSIGN(const std::vector<std::string> tokens, parse_ranks(contents));
  KEEL_TRY(check_no_gap(config, tokens.size()));
  KEEL_ASSIGN(const std::vector<std::string> merges, derive_merges(tokens));
  KEEL_ASSIGN(const text::PreTokenizer* kimi, text::find_pre_tokenizer("kimi-k2"));
  std::vector<std::string> vocab;
  vocab.reserve(tokens.size());
  for (const std::string& token : tokens)
    vocab.push_back(fmt::format("{}: {}", json_string(text::byte_level_spelling(token)), vocab.size()));
  std::vector<std::string> reserved;
  for (std::size_t id = tokens.size(); id < std::min(tokens.size() + kReservedTiktokens, vocab_size); ++id) {
    if (!config["added_tokens_decoder"].contains(std::to_string(id)))
      reserved.push_back(fmt::format(R"({{"id": {0}, "content": "<|reserved_token_{0}|>"}})", id));
  }
  // The empty template says that neither BOS nor EOS is added.
  return Json::parse(
      fmt::format(R"({{"added_tokens": [{}], "post_processor": {{"type": "TemplateProcessing"}},
                       "pre_tokenizer": {{"type": "Sequence", "pretokenizers": [
                           {{"type": "Split", "behavior": "Isolated", "pattern": {{"Regex": {}}}}},
                           {{"type": "ByteLevel", "add_prefix_space": false, "use_regex": false}}]}},
                       "model": {{"type": "BPE", "ignore_merges": true, "vocab": {{{}}}, "merges": [{}]}}}})",
                  join(reserved, ","), json_string(kimi->patterns.front()), join(vocab, ","),
                  join(merges, ",")),
      "the vocabulary");
}

}  // namespace

Result<Json> read_tiktoken_model(const std::string& path, const Json& config, std::size_t vocab_size) {
  KEEL_ASSIGN(const std::string contents, read_file(path, kMaxTiktokenFileBytes));
  KEEL_TRY(formats::check_not_placeholder(std::as_bytes(std::span(contents)), path));
  Result<Json> tokenizer = as_tokenizer_json(contents, config, vocab_size);
  KEEL_TRY(tokenizer.status().within(path));
  return tokenizer;
}

}  // namespace keel::models
