#pragma once

#include "chat/format.h"
#include "jinja/value.h"
#include "keel/engine/chat.h"
#include "tokenizer/tokenizer.h"

namespace keel::chat {

/// A message as a template gets it. Each byte of its content has an author.
struct Turn {
  std::string role;
  jinja::Text content;
  std::vector<ToolCall> calls;
  std::string call_id;
  std::string name;
  std::string reasoning;

  static Turn of(const ChatMessage& message);
};

/// A model's Jinja template, with its variables.
class ChatTemplate {
 public:
  /// It points into the model and the options. A model may have a template of its own for tools.
  static Result<ChatTemplate> choose(const Model& model, const ChatOptions& options, bool has_tools);

  std::string_view source() const { return source_; }
  const text::Tokenizer& tokenizer() const { return *tokenizer_; }
  void set(std::string_view name, std::variant<bool, std::string_view> value);
  /// Equal for two templates that render alike.
  const std::string& identity() const { return identity_; }

  /// `tools` is a JSON array, or empty.
  Result<jinja::Text> render(std::span<const Turn> turns, const TemplateTraits& traits,
                             std::string_view tools, bool adds_generation_prompt) const;
  /// Only the template's own text becomes control tokens. `markup` is the format's, whose tags a user must
  /// not be able to write either.
  Result<std::vector<Token>> tokenize(const jinja::Text& text, std::string_view markup,
                                      std::int32_t context_length) const;

 private:
  ChatTemplate(const text::Tokenizer& tokenizer, jinja::Dict variables)
      : tokenizer_(&tokenizer), variables_(std::move(variables)) {}

  const text::Tokenizer* tokenizer_;
  jinja::Dict variables_;
  std::string_view source_;
  std::string identity_;
};

/// Whether the text is one control token or one added token.
bool is_token(const text::Tokenizer& tokenizer, std::string_view text);

}  // namespace keel::chat
