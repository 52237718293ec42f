#pragma once

#include <span>
#include <string>
#include <vector>

#include "keel/engine/model.h"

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

/// Renders the conversation with the chat template. Any number of threads may call this and `tokenize_chat`.
///
/// Fails with kUnsupported if the template uses a feature of Jinja that Keel lacks, and with kInvalidArgument
/// if the template rejects the conversation.
Result<std::string> render_chat(const Model& model, std::span<const ChatMessage> messages,
                                const ChatOptions& options = {}) noexcept;

/// Renders the conversation as `render_chat` does, and tokenizes it. Only the template's own text becomes
/// control tokens, never the text of a message. A model that expects a BOS token gets exactly one in front.
Result<std::vector<Token>> tokenize_chat(const Model& model, std::span<const ChatMessage> messages,
                                         const ChatOptions& options = {}) noexcept;

/// Returns `GenerationRequest::fork_points` for the prompt that `tokenize_chat` has made of these messages:
/// where a new chat with the same system text, an edited last message and the next turn would differ from it.
/// The result is empty for a model that needs no checkpoints.
Result<std::vector<std::int32_t>> find_fork_points(const Model& model, std::span<const ChatMessage> messages,
                                                   const ChatOptions& options,
                                                   std::span<const Token> prompt) noexcept;

}  // namespace keel
