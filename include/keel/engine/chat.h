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
  std::vector<ToolCall> tool_calls;  ///< That an assistant made.
  std::string tool_call_id;          ///< That a tool answers.
  std::string name;                  ///< Of the participant or the tool, for templates that use it.
  std::string reasoning;             ///< Before an assistant's content, likewise.
};

struct ChatOptions {
  bool add_generation_prompt = true;  ///< Whether to end with what starts the assistant's turn.
  /// Jinja, in place of the model's own template. A model without one gets ChatML, if it has those markers.
  std::string template_source;
  /// A JSON object with more variables for the template, such as `tools` or `enable_thinking`.
  std::string variables;
};

/// The conversation as the model's template writes it. Any number of threads may call these two.
///
/// A template that uses what Keel lacks fails with kUnsupported, and one that refuses the conversation with
/// kInvalidArgument.
Result<std::string> render_chat(const Model& model, std::span<const ChatMessage> messages,
                                const ChatOptions& options = {}) noexcept;

/// The same as tokens. Only the template's own text becomes control tokens, and a model that expects a BOS
/// token gets exactly one in front.
Result<std::vector<Token>> tokenize_chat(const Model& model, std::span<const ChatMessage> messages,
                                         const ChatOptions& options = {}) noexcept;

}  // namespace keel
