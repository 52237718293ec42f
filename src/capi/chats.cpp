#include "capi/chats.h"

#include "capi/calls.h"

namespace keel::capi {
namespace {

std::string text_of(const char* text) { return text != nullptr ? text : ""; }

/// Each struct says how far the next one is.
template <class Struct>
Result<std::vector<Struct>> read_structs(const Struct* next, std::size_t count, const char* name) {
  KEEL_TRY(span_of(next, count, name).status());
  std::vector<Struct> all;
  while (all.size() < count) {
    KEEL_ASSIGN(all.emplace_back(), read_struct(next));
    next = reinterpret_cast<const Struct*>(reinterpret_cast<const char*>(next) + all.back().size);
  }
  return all;
}

}  // namespace

Result<std::vector<ChatMessage>> messages_of(const keel_message* messages, std::size_t count) {
  KEEL_ASSIGN(const auto given, read_structs(messages, count, "messages"));
  std::vector<ChatMessage> all;
  for (const keel_message& message : given) {
    KEEL_TRY(need(message.role, "a message's role"));
    KEEL_TRY(need(message.content, "a message's content"));
    all.push_back(
        {message.role, message.content, {}, text_of(message.call_id), {}, text_of(message.reasoning)});
    KEEL_ASSIGN(const auto calls, read_structs(message.calls, message.call_count, "a message's calls"));
    for (const keel_tool_call& each : calls)
      all.back().tool_calls.push_back({text_of(each.id), text_of(each.name), text_of(each.arguments)});
  }
  return all;
}

Result<ChatOptions> chat_options_of(const keel_chat_options* options) {
  KEEL_ASSIGN(const keel_chat_options given, read_struct(options));
  return ChatOptions{.template_source = text_of(given.template_source),
                     .variables = text_of(given.variables)};
}

Result<GenerationRequest> chat_request_of(const keel_request& request, const Model& model,
                                          GenerationRequest settings) {
  if (request.prompt_count > 0)
    return Status(StatusCode::kInvalidArgument, "a request has a prompt or a chat, but not both");
  KEEL_ASSIGN(const keel_chat given, read_struct(request.chat));
  ChatRequest chat{.must_call = given.must_call,
                   .json_schema = text_of(request.json_schema),
                   .gbnf = text_of(request.gbnf),
                   .reasoning_effort = text_of(given.reasoning_effort)};
  KEEL_ASSIGN(chat.messages, messages_of(given.messages, given.message_count));
  KEEL_ASSIGN(chat.options, chat_options_of(given.options));
  KEEL_ASSIGN(const auto tools, read_structs(given.tools, given.tool_count, "tools"));
  for (const keel_tool& tool : tools)
    chat.tools.push_back(
        {text_of(tool.name), text_of(tool.description), text_of(tool.parameters), tool.is_strict});
  if (given.reasoning_budget > 0) settings.reasoning_budget = given.reasoning_budget;
  return prepare_chat(model, chat, std::move(settings));
}

}  // namespace keel::capi
