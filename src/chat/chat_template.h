#pragma once

#include "keel/engine/chat.h"

namespace keel::engine {

/// Granite 3 starts its list of tool calls with this control token.
inline constexpr std::string_view kGraniteCallMarker = "<|tool_call|>";

/// The Jinja that `render_chat` would use. It points into the model or the options.
Result<std::string_view> chat_template(const Model& model, const ChatOptions& options, bool has_tools);

}  // namespace keel::engine
