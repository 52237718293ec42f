#pragma once

#include "cli/generation.h"
#include "keel/engine/chat.h"

namespace keel::cli {

/// The messages of `keel chat`, and the turns that add to them.
class Conversation {
 public:
  Conversation(const GenerationFlags& flags, const Model& model, Generator& generator, ChatRequest opening,
               std::int32_t reasoning_budget, bool is_interactive)
      : flags_(flags),
        model_(model),
        generator_(generator),
        chat_(std::move(opening)),
        reasoning_budget_(reasoning_budget),
        is_interactive_(is_interactive) {}

  /// All of them, also those that the model no longer sees.
  std::span<const ChatMessage> messages() const { return chat_.messages; }
  /// Takes an optional system message, and then pairs of a user's message and its answer.
  void replace(std::vector<ChatMessage> messages);
  /// Keeps only the system message.
  void clear() { replace({chat_.messages.begin(), chat_.messages.begin() + kept()}); }

  /// A message that gets no answer is forgotten, and makes nothing else be.
  Status take_turn(std::string message) { return answer(chat_.messages.size(), std::move(message)); }
  /// Replaces the last answer by a new one, unless none comes.
  Status regenerate();

 private:
  std::int32_t length() const { return generator_.options().length; }
  /// The number of messages in front that are never forgotten.
  std::ptrdiff_t kept() const {
    return !chat_.messages.empty() && chat_.messages.front().role == "system" ? 1 : 0;
  }
  /// Answers a message that follows the first `earlier` ones.
  Status answer(std::size_t earlier, std::string message);
  /// Forgets the oldest exchanges if the answer would have too little room. The cache must then be rebuilt,
  /// so enough are forgotten for some turns to come.
  Result<GenerationRequest> fit(ChatRequest& chat) const;

  const GenerationFlags& flags_;
  const Model& model_;
  Generator& generator_;
  ChatRequest chat_;
  std::size_t unseen_ = 0;  ///< The oldest messages after the system message, which the model no longer sees.
  std::uint64_t regenerations_ = 0;
  std::int32_t reasoning_budget_;
  bool is_interactive_;
};

}  // namespace keel::cli
