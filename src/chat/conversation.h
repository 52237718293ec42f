#pragma once

#include "chat/chat_template.h"

namespace keel::chat {

/// Rewrites a conversation into one that the template takes, without losing any of it. A message is changed
/// only by those before it and by the one after it, so that a longer conversation renders with the same
/// start.
std::vector<Turn> adapt(std::span<const ChatMessage> messages, std::span<const Tool> tools,
                        const ChatFormat& format);

/// Only writes out the calls for a template that asks for calls, but would drop them.
std::vector<Turn> as_they_are(std::span<const ChatMessage> messages, const ChatFormat& format);

/// The tools as templates take them, in OpenAI's JSON. With `fills_gaps`, each tool and each parameter has
/// the optional fields that some templates depend on.
Result<std::string> tools_as_json(std::span<const Tool> tools, bool fills_gaps);

}  // namespace keel::chat
