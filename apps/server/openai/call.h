#pragma once

#include "keel/engine/chat.h"
#include "keel/engine/generator.h"
#include "server/openai/fields.h"
#include "server/openai/splitter.h"

namespace keel::server {

/// The most answers to one prompt, and the most prompts in a request.
inline constexpr std::int32_t kMostChoices = 128;

/// The model, and what applies unless a request says otherwise.
struct ServedModel {
  Model model;
  std::string name;
  ChatOptions chat;
  GenerationRequest defaults;
  std::int32_t length = 0;  ///< Of the context, at its longest.
};

/// A request for a completion, of a chat or of a text.
struct Call {
  bool is_chat = false;
  bool streams = false;
  bool streams_usage = false;
  /// The choices are each of the prompts in turn, this many times.
  std::int32_t copies = 1;
  std::vector<std::vector<Token>> prompts;
  GenerationRequest request;  ///< Without its prompt.
  std::optional<Toolbox> toolbox;
  Thinking thinking = Thinking::kNever;

  std::size_t choices() const { return prompts.size() * static_cast<std::size_t>(copies); }
  std::vector<GenerationRequest> requests() const;
};

/// Checks all but whether the prompts fit. After a failure, `fields.current()` names the member at fault.
Result<Call> read_call(const ServedModel& served, Fields& fields, bool is_chat);

/// The part of that which is for chats: messages, tools and the template's variables. `schema` is that of the
/// answer, or null.
Status read_conversation(const ServedModel& served, Fields& fields, const Json& schema, Call& call);

}  // namespace keel::server
