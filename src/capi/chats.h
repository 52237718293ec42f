#pragma once

#include "keel/engine/chat.h"
#include "keel/keel.h"

namespace keel::capi {

Result<std::vector<ChatMessage>> messages_of(const keel_message* messages, std::size_t count);
Result<ChatOptions> chat_options_of(const keel_chat_options* options);
/// Returns `settings` with the prompt and the grammar of the request's chat.
Result<GenerationRequest> chat_request_of(const keel_request& request, const Model& model,
                                          GenerationRequest settings);

}  // namespace keel::capi
