#pragma once

#include <optional>
#include <span>
#include <string>
#include <vector>

#include "keel/engine/generator.h"

namespace keel {

struct ToolCall {
  std::string id;
  std::string name;
  std::string arguments;  ///< A JSON object.
};

struct ChatMessage {
  std::string role;  ///< "system", "user", "assistant", "tool", or another that the template knows.
  std::string content;
  std::vector<ToolCall> tool_calls;  ///< In an assistant's message, the calls that it made.
  std::string tool_call_id;          ///< In a tool's message, the call that it answers.
  std::string name;                  ///< The participant's or the tool's name, if the template uses it.
  std::string reasoning;  ///< The reasoning before an assistant's content, if the template uses it.
};

struct ChatOptions {
  /// Whether the prompt ends with the text that starts the assistant's turn.
  bool add_generation_prompt = true;
  /// A Jinja template to use in place of the model's own. If neither exists, Keel uses ChatML, provided that
  /// the vocabulary has ChatML's control tokens.
  std::string template_source;
  /// A JSON object with more variables for the template, such as `tools` or `enable_thinking`.
  std::string variables;
  std::int32_t context_length = 0;  ///< For `tokenize_chat`, as in TokenizeOptions.
};

/// A function that the model may call.
struct Tool {
  std::string name;
  std::string description;
  std::string parameters;  ///< The JSON schema of its arguments. If it is empty, the tool takes none.
  /// Whether the arguments must follow the schema. Otherwise they do so only in a required call, and only as
  /// far as Keel can enforce the schema.
  bool is_strict = false;
  bool is_allowed =
      true;  ///< If false, the prompt has the tool, but the model cannot call it in this answer.
};

/// A conversation, and what its next answer may be.
struct ChatRequest {
  /// If the last is an assistant's without calls, the answer continues it, unless `continues` is false.
  std::vector<ChatMessage> messages;
  ChatOptions options;
  bool continues = true;

  std::vector<Tool> tools;
  bool must_call = false;
  bool may_call_several = true;

  // At most one of these constrains the content. The model may reason or call a tool instead.
  std::string json_schema;
  std::string gbnf;

  std::optional<bool> reasons;  ///< Turns reasoning on or off. If it is unset, the template decides.
  std::string
      reasoning_effort;  ///< For a template that has levels, such as "low". "none" turns reasoning off.
};

/// Returns `settings` with the prompt, the grammar and the fork points for a conversation. The outputs of
/// that request have the answer divided into `reasoning`, `text` and `calls`. Any number of threads may call
/// this. docs/chat.md describes the formats.
Result<GenerationRequest> prepare_chat(const Model& model, const ChatRequest& chat,
                                       GenerationRequest settings = {}) noexcept;
/// Returns the text of the prompt that `prepare_chat` tokenizes.
Result<std::string> render_prompt(const Model& model, const ChatRequest& chat) noexcept;

/// Joins the outputs of such a request into a message, which can be added to the conversation.
struct ChatAnswer {
  ChatMessage message{"assistant"};
  ToolCall open_call;  ///< The one that is being written, or that was cut off.

  /// Returns the output's failure, if it has one.
  Status add(const Generated& output) noexcept;
};

/// Renders the conversation with the chat template, without adapting it as `prepare_chat` does. Any number of
/// threads may call this and `tokenize_chat`.
///
/// Fails with kUnsupported if the template uses a feature of Jinja that Keel lacks, and with kInvalidArgument
/// if the template rejects the conversation.
Result<std::string> render_chat(const Model& model, std::span<const ChatMessage> messages,
                                const ChatOptions& options = {}) noexcept;

/// Renders the conversation as `render_chat` does, and tokenizes it. Only the template's own text becomes
/// control tokens, never the text of a message. A model that expects a BOS token gets exactly one in front.
Result<std::vector<Token>> tokenize_chat(const Model& model, std::span<const ChatMessage> messages,
                                         const ChatOptions& options = {}) noexcept;

}  // namespace keel
