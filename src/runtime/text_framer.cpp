#include "runtime/text_framer.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "keel/base/cause.h"
#include "models/vocabulary_keys.h"

namespace keel::engine {
namespace {

void append_tokens(std::vector<Token>& tokens, std::span<const Token> more) {
  tokens.insert(tokens.end(), more.begin(), more.end());
}

Result<std::string> choose_prompt(const models::ModelSpec& model, const std::optional<std::string>& given) {
  const models::EmbeddingSpec own = model.embedding.value_or(models::EmbeddingSpec());
  const std::string name = given.value_or(own.default_prompt);
  if (name.empty()) return std::string();
  if (const auto found = own.prompts.find(name); found != own.prompts.end()) return found->second;
  std::vector<std::string> names;
  names.reserve(own.prompts.size());
  for (const auto& [known, prompt] : own.prompts) names.push_back(printable(known));
  return error(kInvalid, "the model has no prompt named '{}'. It has {}.", printable(name),
               names.empty() ? "none" : join(names, ", "));
}

/// The separators between the texts of a pair, and the token type of the second.
Result<std::vector<std::int32_t>> read_pair_form(const models::Model& model) {
  namespace keys = models::vocabulary_keys;
  const formats::Metadata& metadata = model.file().metadata();
  if (metadata.contains(keys::kPairForm)) return metadata.integers(keys::kPairForm);
  KEEL_ASSIGN(const std::string_view kind, metadata.string(keys::kModel, ""));
  if (kind == "bert") return std::vector{1, 1};
  // llama.cpp's converter asks for a second separator for ModernBERT too, which has none.
  KEEL_ASSIGN(const bool has_two, metadata.boolean(keys::kAddSeparator, true));
  return std::vector{has_two && model.spec().architecture != "modern-bert" ? 2 : 1, 0};
}

}  // namespace

Result<TextFramer> TextFramer::create(const ModelState& model, std::int32_t length,
                                      const EmbedOptions& options) {
  TextFramer framer(model, static_cast<std::size_t>(length), options.truncate);
  KEEL_ASSIGN(framer.prompt_, choose_prompt(model.model.spec(), options.prompt_name));
  if (!model.tokenizer.ok()) return framer;
  if (model.tokenizer->adds_bos()) framer.start_ = {model.tokenizer->bos()};
  if (model.tokenizer->adds_eos()) framer.end_ = {model.tokenizer->eos()};
  KEEL_ASSIGN(const std::vector<std::int32_t> form, read_pair_form(model.model));
  const formats::TensorInfo* types = model.model.file().find("token_types.weight");
  framer.separators_ = !form.empty() && form.front() == 2 ? 2 : 1;
  framer.has_second_type_ =
      form.size() > 1 && form[1] == 1 && types != nullptr && types->shape.row_count() > 1;
  return framer;
}

Status TextFramer::too_long(std::string_view name, std::string_view size) const {
  return error(StatusCode::kOutOfRange,
               "{} has {} tokens, and the limit is {}. Split it, or have its end cut off.", name, size,
               length_)
      .with_cause(Cause::kTextTooLong);
}

Result<std::vector<Token>> TextFramer::encode(std::string_view prompt, std::string_view text,
                                              std::string_view name) const {
  KEEL_TRY(model_->tokenizer.status());
  const text::Segment segments[] = {{prompt, true}, {text}};
  Result<std::vector<Token>> tokens = model_->tokenizer->encode(
      segments, {.add_bos = false, .add_eos = false, .context_length = truncates_ ? 0 : length_});
  if (tokens.status().cause() == Cause::kPromptTooLong)
    return too_long(name, fmt::format("at least {}", length_ + 1));
  KEEL_TRY(tokens.status().within(name));
  return tokens;
}

Result<PackedText> TextFramer::frame(std::span<const Token> inner, std::string_view name) const {
  const std::size_t special = start_.size() + end_.size();
  if (inner.size() + special == 0)
    return error(kInvalid, "{} is empty, and this model needs at least one token", name);
  if (inner.size() + special > length_ && (!truncates_ || special >= length_))
    return too_long(name, std::to_string(inner.size() + special));
  PackedText framed{start_};
  append_tokens(framed.tokens, inner.first(std::min(inner.size(), length_ - special)));
  append_tokens(framed.tokens, end_);
  return framed;
}

Result<PackedText> TextFramer::text(std::string_view text, std::size_t number) const {
  const std::string name = fmt::format("text {}", number);
  KEEL_ASSIGN(const std::vector<Token> inner, encode(prompt_, text, name));
  return frame(inner, name);
}

Result<PackedText> TextFramer::tokens(std::span<const Token> tokens, std::size_t number) const {
  const auto foreign = [&](std::string_view why) {
    return error(kInvalid,
                 "the ids of text {} are not from this model's tokenizer: {}. Send the text itself.", number,
                 why)
        .with_cause(Cause::kForeignTokens);
  };
  for (const Token token : tokens) {
    if (!model_->check_token(token).ok()) return foreign(fmt::format("it has no token {}", token));
  }
  const std::size_t special = start_.size() + end_.size();
  if (!start_.empty() && (tokens.size() < special || tokens.front() != start_.front()))
    return foreign(fmt::format("it starts every text with token {}", start_.front()));
  if (!end_.empty() && (tokens.size() < special || tokens.back() != end_.front()))
    return foreign(fmt::format("it ends every text with token {}", end_.front()));
  KEEL_ASSIGN(PackedText framed,
              frame(tokens.subspan(start_.size(), tokens.size() - special), fmt::format("text {}", number)));
  // Without special tokens, the only sign is that the tokenizer would cut their text in another way.
  if (special > 0 || !model_->tokenizer.ok()) return framed;
  const Result<std::vector<Token>> again = model_->tokenizer->encode(model_->tokenizer->decode(tokens, true));
  if (!again.ok() || !std::ranges::equal(*again, tokens))
    return foreign("it never gives these ids for their text");
  return framed;
}

Result<PackedText> TextFramer::pair(std::span<const Token> query, std::string_view document,
                                    std::size_t number) const {
  const std::string name = fmt::format("document {} with the query", number);
  KEEL_ASSIGN(std::vector<Token> second, encode("", document, name));
  const std::size_t special = start_.size() + end_.size() * (separators_ + 1);
  if (query.size() + second.size() + special > length_) {
    if (!truncates_ || special + 2 > length_)
      return too_long(name, std::to_string(query.size() + second.size() + special));
    // As in transformers, the shorter text keeps up to half of the room, and the longer gets the rest.
    const std::size_t room = length_ - special;
    const std::size_t shorter = std::min({query.size(), second.size(), room / 2});
    query = query.first(query.size() > second.size() ? room - shorter : shorter);
    second.resize(room - query.size());
  }
  PackedText framed{start_};
  append_tokens(framed.tokens, query);
  for (std::size_t i = 0; i < separators_; ++i) append_tokens(framed.tokens, end_);
  if (has_second_type_) framed.second_type_from = framed.tokens.size();
  append_tokens(framed.tokens, second);
  append_tokens(framed.tokens, end_);
  if (framed.tokens.empty())
    return error(kInvalid, "{} is empty, and this model needs at least one token", name);
  return framed;
}

}  // namespace keel::engine
