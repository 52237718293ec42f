#include "cli/conversation.h"

#include <algorithm>

#include "base/errors.h"
#include "cli/output/console.h"
#include "os/process.h"
#include "scheduler/answer_text.h"

namespace keel::cli {

void Conversation::replace(std::vector<ChatMessage> messages) {
  chat_.messages = std::move(messages);
  unseen_ = 0;
}

Status Conversation::regenerate() {
  const std::size_t count = chat_.messages.size();
  if (count < 2) return {kInvalid, "there is no answer yet"};
  ++regenerations_;
  return answer(count - 2, chat_.messages[count - 2].content);
}

Status Conversation::answer(std::size_t earlier, std::string message) {
  ChatRequest chat = chat_;
  chat.messages.resize(earlier);
  chat.messages.erase(chat.messages.begin() + kept(),
                      chat.messages.begin() + kept() + static_cast<std::ptrdiff_t>(unseen_));
  chat.messages.push_back({"user", std::move(message)});
  KEEL_ASSIGN(const GenerationRequest request, fit(chat));
  const InterruptCatcher catcher;
  // The history has the answer's parts, even if its tokens are shown as they are.
  KEEL_ASSIGN(auto parts, engine::AnswerText::create(model_, {.grammar = request.grammar}));
  Generated said;
  const auto goes_on = [&](Token token) {
    return (token < 0 || !request.show_special || parts.add(model_, token, said).ok()) &&
           !InterruptCatcher::caught();
  };
  KEEL_ASSIGN(const Answer given, stream_answer(generator_, request, goes_on));
  KEEL_TRY(print("\n"));
  if (given.finish == Finish::kNotYet) print_note("interrupted");
  if (given.finish == Finish::kContextFull)
    print_note(fmt::format(
        "the answer stops here, because the context of {} tokens is full; --ctx-size sets it", length()));
  if (given.finish == Finish::kNotYet && given.generated == 0) return {};
  if (flags_.show_speeds)
    print_diagnostic(fmt::format("[{}]\n{}", given.speeds(), is_interactive_ ? "\n" : ""));
  parts.finish(said);
  unseen_ = earlier + 1 - chat.messages.size();
  chat_.messages.resize(earlier);
  chat_.messages.push_back(std::move(chat.messages.back()));
  chat_.messages.push_back({.role = "assistant",
                            .content = request.show_special ? said.text : given.text,
                            .reasoning = request.show_special ? said.reasoning : given.reasoning});
  return {};
}

Result<GenerationRequest> Conversation::fit(ChatRequest& chat) const {
  std::vector<ChatMessage>& messages = chat.messages;
  GenerationRequest settings = flags_.request(model_, {});
  settings.grammar.reset();
  if (settings.sampling.seed) *settings.sampling.seed += regenerations_;
  settings.reasoning_budget = reasoning_budget_;
  const std::int32_t room = std::min(flags_.max_tokens >= 0 ? flags_.max_tokens : 1024, length() / 4);
  KEEL_ASSIGN(GenerationRequest request, prepare_chat(model_, chat, settings));
  const std::vector<Token>& prompt = request.prompt;
  if (std::ssize(prompt) <= length() - room) return request;
  std::size_t forgotten = 0;
  for (; std::ssize(messages) > kept() + 1 && std::ssize(prompt) > length() / 2; ++forgotten) {
    messages.erase(messages.begin() + kept(), messages.begin() + kept() + 2);
    KEEL_ASSIGN(request, prepare_chat(model_, chat, settings));
  }
  if (forgotten > 0 && std::ssize(prompt) <= length()) {
    print_note(
        fmt::format("the context of {} tokens is full, so the model no longer sees the oldest {} of the "
                    "exchanges; --ctx-size sets it",
                    length(), forgotten));
  }
  return request;
}

}  // namespace keel::cli
