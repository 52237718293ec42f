#include "models/hf/tokenizer_tokens.h"

#include <algorithm>
#include <optional>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/log.h"
#include "models/hf/tokenizer_pipeline.h"
#include "tokenizer/hash_index.h"
#include "tokenizer/spelling.h"
#include "tokenizer/vocabulary.h"

namespace keel::models {
namespace {

using text::TokenType;

/// Some models leave their markers unflagged, and then users could type them.
bool looks_special(std::string_view token) {
  const auto framed = [&](std::string_view open, std::string_view close) {
    return token.starts_with(open) && token.ends_with(close);
  };
  return framed("<|", "|>") || framed("<｜", "｜>") || framed("<unused", ">") || token == "<pad>" ||
         token == "<mask>";
}

/// llama.cpp hides control tokens from its chat parser, so its files have these as user-defined tokens.
bool is_gemma4_markup(std::string_view token) {
  constexpr std::string_view kMarkup[] = {"<|channel>",   "<channel|>",       "<|tool_call>",
                                          "<tool_call|>", "<|tool_response>", "<tool_response|>",
                                          "<|\"|>"};
  return std::ranges::count(kMarkup, token) > 0;
}

/// A merge is "left right", or in newer files ["left", "right"].
Result<std::pair<std::string_view, std::string_view>> parts_of(const Json& merge) {
  if (const auto joined = merge.string()) {
    const std::size_t space = joined->find(' ');
    if (space != std::string_view::npos)
      return std::pair(joined->substr(0, space), joined->substr(space + 1));
  } else if (const std::vector<Json> parts = merge.elements();
             parts.size() == 2 && parts[0].string() && parts[1].string()) {
    return std::pair(parts[0].string().value_or(""), parts[1].string().value_or(""));
  }
  return error(StatusCode::kBadData, "the merge {} is not a pair of tokens. Download the file again.",
               merge.excerpt());
}

class TokenReader {
 public:
  TokenReader(Json model, text::Algorithm algorithm, std::size_t count)
      : model_(std::move(model)),
        algorithm_(algorithm),
        byte_level_(algorithm == text::Algorithm::kByteLevelBpe) {
    tokens_.spellings.resize(count);
    tokens_.types.assign(count, static_cast<std::int32_t>(TokenType::kUnused));
  }

  /// Unigram has a list of tokens, each with its score.
  Status read_scored_vocabulary() {
    const std::vector<Json> entries = model_["vocab"].elements();
    if (entries.size() > tokens_.types.size()) {
      return error(StatusCode::kBadData,
                   "there are {} tokens, but the model has {}. Use the tokenizer that belongs to it.",
                   entries.size(), tokens_.types.size());
    }
    tokens_.scores.resize(tokens_.types.size());
    for (std::size_t id = 0; id < entries.size(); ++id) {
      const auto spelling = entries[id].element(0).string();
      const auto score = entries[id].element(1).real();
      if (!spelling || !score)
        return error(StatusCode::kBadData, "{} is not a token and its score. Download the file again.",
                     entries[id].excerpt());
      set(id, *spelling, TokenType::kNormal);
      tokens_.scores[id] = static_cast<float>(*score);
    }
    return {};
  }

  Status read_vocabulary() {
    if (algorithm_ == text::Algorithm::kUnigram) return read_scored_vocabulary();
    for (const auto& [spelling, value] : model_["vocab"].members()) {
      const auto id = position(value.integer());
      if (!id) {
        return error(
            StatusCode::kBadData,
            "the token '{}' has id {}, but the model has {} tokens. Use the tokenizer that belongs to it.",
            printable(spelling), value.excerpt(), tokens_.types.size());
      }
      if (!is_unused(*id)) {
        return error(StatusCode::kBadData, "two tokens have id {}. Download the file again.", *id);
      }
      set(*id, spelling,
          !byte_level_ && text::parse_byte_token(spelling) ? TokenType::kByte : TokenType::kNormal);
    }
    if (!byte_level_ || model_["unk_token"].is_null()) return {};
    for (int byte = 0; byte < 256; ++byte) {
      if (!id_of(text::byte_level_spelling(std::string(1, static_cast<char>(byte))))) {
        return unsupported_hf_feature("byte-level BPE that relies on unk_token");
      }
    }
    return {};
  }

  Status read_added_token(std::optional<std::int64_t> number, const Json& token) {
    const std::string_view content = token["content"].string().value_or("");
    if (!number || content.empty()) {
      return error(StatusCode::kBadData,
                   "the added token {} needs an id and content. Download the file again.", token.excerpt());
    }
    added_.emplace(content);
    const auto id = position(number);
    if (!id) {
      log_message(LogLevel::kWarning,
                  fmt::format("the model has no weights for the added token '{}' (id {}); "
                              "it is read as plain text",
                              printable(content), *number));
      return {};
    }
    if (token["single_word"].boolean().value_or(false))
      return unsupported_hf_feature(fmt::format("single_word on the added token '{}'", printable(content)));
    if (token["lstrip"].boolean().value_or(false)) tokens_.lstrip.push_back(static_cast<std::int32_t>(*id));
    if (token["rstrip"].boolean().value_or(false)) tokens_.rstrip.push_back(static_cast<std::int32_t>(*id));
    if (!byte_level_ && (content == model_["unk_token"].string() || number == model_["unk_id"].integer())) {
      set(*id, content, TokenType::kUnknown);
    } else if (token["special"].boolean().value_or(false) || looks_special(content)) {
      set(*id, content, TokenType::kControl);
    } else if (algorithm_ == text::Algorithm::kWordPiece && token["normalized"].boolean() == true) {
      return unsupported_hf_feature(fmt::format("normalizing the added token '{}'", printable(content)));
    } else {
      // A normalized token is matched after spaces are escaped; GGUF's markers are matched before.
      std::string unescaped;
      text::append_with_spaces(content, unescaped);
      const bool escaped = !byte_level_ && token["normalized"].boolean().value_or(false);
      if (!byte_level_ && !escaped && unescaped != content && !is_unused(*id))
        return {};  // Merges make it from spaces.
      set(*id, escaped ? unescaped : content, TokenType::kUserDefined);
    }
    return {};
  }

  /// transformers never splits a token that the config names as special, even if it is an ordinary one. It
  /// gives a new one the next id.
  Status read_named_token(const Json& token) {
    const std::string_view content = (token.is_object() ? token["content"] : token).string().value_or("");
    const auto id = id_of(content);
    if (!id && !content.empty() && end_ < tokens_.types.size() && added_.emplace(content).second)
      set(end_, content, TokenType::kControl);
    if (!id || tokens_.types[*id] != static_cast<std::int32_t>(TokenType::kNormal)) return {};
    if (!looks_special(content) &&
        !std::ranges::all_of(content, [](char byte) { return byte > ' ' && byte < 0x7F; }))
      return unsupported_hf_feature(
          fmt::format("the ordinary token '{}' as a special one", printable(content)));
    const bool is_tag = content.size() > 2 && content.starts_with('<') && content.ends_with('>');
    set(*id, content, is_tag ? TokenType::kControl : TokenType::kUserDefined);
    return {};
  }

  Status read_merges() {
    const std::vector<Json> merges = model_["merges"].elements();
    const bool has_scores = algorithm_ == text::Algorithm::kSentencePiece;
    // SentencePiece merges by the score of the result, so a token scores as its earliest merge ranks.
    if (has_scores) tokens_.scores.assign(tokens_.types.size(), -static_cast<float>(merges.size()));
    for (std::size_t rank = 0; rank < merges.size(); ++rank) {
      KEEL_ASSIGN(const auto parts, parts_of(merges[rank]));
      if (!has_scores) {
        tokens_.merges.push_back(std::string(parts.first).append(" ").append(parts.second));
      } else if (const auto id = id_of(std::string(parts.first).append(parts.second))) {
        tokens_.scores[*id] = std::max(tokens_.scores[*id], -static_cast<float>(rank));
      } else {
        return error(StatusCode::kBadData, "the merge {} does not make a token. Download the file again.",
                     merges[rank].excerpt());
      }
    }
    return {};
  }

  HfTokens finish() && {
    for (std::size_t id = 0; id < tokens_.types.size(); ++id) {
      if (is_unused(id)) tokens_.spellings[id] = fmt::format("[PAD{}]", id);
      if (algorithm_ == text::Algorithm::kWordPiece &&
          tokens_.types[id] == static_cast<std::int32_t>(TokenType::kNormal)) {
        std::string& spelling = tokens_.spellings[id];
        spelling.starts_with("##") && spelling.size() > 2 ? spelling.erase(0, 2)
                                                          : spelling.insert(0, text::kSpaceSymbol);
      }
      if (algorithm_ == text::Algorithm::kCharacterBpe && is_gemma4_markup(tokens_.spellings[id]))
        tokens_.types[id] = static_cast<std::int32_t>(TokenType::kUserDefined);
    }
    return std::move(tokens_);
  }

 private:
  std::optional<std::size_t> position(std::optional<std::int64_t> id) const {
    if (!id || *id < 0 || std::cmp_greater_equal(*id, tokens_.types.size())) return std::nullopt;
    return static_cast<std::size_t>(*id);
  }
  std::optional<std::size_t> id_of(std::string_view spelling) const {
    if (algorithm_ != text::Algorithm::kUnigram) return position(model_["vocab"][spelling].integer());
    if (spelling.empty()) return std::nullopt;
    return position(std::ranges::find(tokens_.spellings, spelling) - tokens_.spellings.begin());
  }
  bool is_unused(std::size_t id) const {
    return tokens_.types[id] == static_cast<std::int32_t>(TokenType::kUnused);
  }
  void set(std::size_t id, std::string_view spelling, TokenType type) {
    end_ = std::max(end_, id + 1);
    tokens_.spellings[id] = spelling;
    tokens_.types[id] = static_cast<std::int32_t>(type);
  }

  Json model_;
  text::Algorithm algorithm_;
  bool byte_level_;
  HfTokens tokens_;
  std::set<std::string> added_;
  std::size_t end_ = 0;  ///< The id after the highest one in use.
};

}  // namespace

Result<HfTokens> read_hf_tokens(const Json& tokenizer, const Json& config, text::Algorithm algorithm,
                                std::size_t count) {
  if (count > text::HashIndex::kMaxEntries) {
    return error(StatusCode::kOutOfRange, "{} tokens are beyond the limit of {}", count,
                 text::HashIndex::kMaxEntries);
  }
  TokenReader reader(tokenizer["model"], algorithm, count);
  KEEL_TRY(reader.read_vocabulary());
  std::set<std::optional<std::int64_t>> added;
  for (const Json& token : tokenizer["added_tokens"].elements()) {
    // Where both files describe a token, transformers takes the config's flags.
    const Json again = config["added_tokens_decoder"][std::to_string(token["id"].integer().value_or(-1))];
    const bool is_same = again["content"].string() && again["content"].string() == token["content"].string();
    KEEL_TRY(reader.read_added_token(token["id"].integer(), is_same ? again : token));
    added.insert(token["id"].integer());
  }
  for (const auto& [key, token] : config["added_tokens_decoder"].sorted_members()) {
    const auto id = parse_number<std::int64_t>(key);
    if (!added.contains(id)) KEEL_TRY(reader.read_added_token(id, token));
  }
  // This is the order in which new tokens get their ids.
  for (const char* role : {"bos", "eos", "unk", "sep", "pad", "cls", "mask"})
    KEEL_TRY(reader.read_named_token(config[fmt::format("{}_token", role)]));
  for (const auto& [key, value] : config.members()) {
    if (key.ends_with("_token")) KEEL_TRY(reader.read_named_token(value));
  }
  for (const auto& [key, value] : config.members()) {
    if (key != "additional_special_tokens" && key != "extra_special_tokens") continue;
    for (const Json& token : value.elements()) KEEL_TRY(reader.read_named_token(token));
    for (const auto& [role, token] : value.members()) KEEL_TRY(reader.read_named_token(token));
  }
  KEEL_TRY(reader.read_merges());
  return std::move(reader).finish();
}

}  // namespace keel::models
