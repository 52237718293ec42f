#pragma once

#include "keel/engine/chat.h"

// The file of /save and /load: JSON with `"format": "keel-chat"`, a `version`, and `messages` as OpenAI has
// them.

namespace keel::cli {

/// Replaces no file but another saved conversation.
Status save_conversation(const std::string& path, std::span<const ChatMessage> messages);
/// The result is an optional system message, and then pairs of a user's message and its answer.
Result<std::vector<ChatMessage>> load_conversation(const std::string& path);

}  // namespace keel::cli
