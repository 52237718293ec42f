#pragma once

#include "chat/format.h"
#include "keel/engine/chat.h"
#include "tokenizer/tokenizer.h"

namespace keel::chat {

/// Where the prompt has left the answer.
struct AnswerStart {
  enum class Part : std::uint8_t { kNone, kReasoning, kContent };

  Part part = Part::kNone;
  std::string_view content;  ///< What the prompt has of it.
};

/// The grammar that divides the answer into its parts, and constrains those that the request gives a form.
Result<Grammar> answer_grammar(const AnswerFormat& format, const ChatRequest& request,
                               const AnswerStart& start, const text::Tokenizer& tokenizer);

}  // namespace keel::chat
