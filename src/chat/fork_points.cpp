// Templates rewrite earlier turns in ways of their own, so the places where conversations part are found by
// rendering the conversations that may follow.

#include <algorithm>

#include "base/errors.h"
#include "keel/engine/chat.h"
#include "runtime/model_state.h"

namespace keel {
namespace {

using Messages = std::vector<ChatMessage>;

/// Few messages start like this.
constexpr std::string_view kOtherText = "~";

bool needs_checkpoints(const Model& model) {
  return std::ranges::any_of(engine::ModelState::of(model).model.spec().layers,
                             [](const models::LayerSpec& layer) {
                               const auto* attention = layer.find<models::AttentionSpec>();
                               return attention == nullptr || attention->window > 0;
                             });
}

std::array<Messages, 3> likely_successors(std::span<const ChatMessage> messages) {
  const ChatMessage question{"user", std::string(kOtherText)};
  const auto is_instruction = [](const ChatMessage& each) {
    return each.role == "system" || each.role == "developer";
  };
  Messages new_chat(messages.begin(), std::ranges::find_if_not(messages, is_instruction));
  new_chat.push_back(question);
  Messages edited(messages.begin(), messages.end());
  edited.back().content = kOtherText;
  Messages next_turn(messages.begin(), messages.end());
  next_turn.insert(next_turn.end(), {{"assistant", std::string(kOtherText)}, question});
  return {std::move(new_chat), std::move(edited), std::move(next_turn)};
}

}  // namespace

Result<std::vector<std::int32_t>> find_fork_points(const Model& model, std::span<const ChatMessage> messages,
                                                   const ChatOptions& options,
                                                   std::span<const Token> prompt) noexcept {
  return guarded([&]() -> Result<std::vector<std::int32_t>> {
    std::vector<std::int32_t> points;
    if (messages.empty() || !needs_checkpoints(model)) return points;
    for (const Messages& other : likely_successors(messages)) {
      const Result<std::vector<Token>> tokens = tokenize_chat(model, other, options);
      if (tokens.status().code() == StatusCode::kOutOfMemory) return tokens.status();
      if (!tokens.ok()) continue;  // The template does not allow that conversation.
      // The last token that the two have in common may merge with other text that follows it.
      const auto common = std::ranges::mismatch(prompt, *tokens).in1 - prompt.begin();
      if (common > 1) points.push_back(static_cast<std::int32_t>(common - 1));
    }
    return points;
  });
}

}  // namespace keel
