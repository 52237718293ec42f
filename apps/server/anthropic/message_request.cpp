// /v1/messages.

#include "base/errors.h"
#include "base/strings.h"
#include "server/anthropic/message_writer.h"
#include "server/endpoints.h"
#include "server/parameters.h"

namespace keel::server {
namespace {

/// Claude Code starts its system text with `x-anthropic-billing-header: name=value; ...`, in which a value
/// changes with every request. It means nothing to a model, and no prompt after it could be cached.
std::string_view without_billing_header(std::string_view text) {
  constexpr std::string_view kName = "x-anthropic-billing-header:";
  if (!text.starts_with(kName)) return text;
  text.remove_prefix(kName.size());
  for (;;) {
    text.remove_prefix(std::min(text.find_first_not_of(' '), text.size()));
    const std::size_t end = std::min(text.find_first_of("; \n"), text.size());
    if (text.substr(0, end).find('=') == std::string_view::npos)
      return text.substr(text.starts_with('\n') ? 1 : 0);
    text.remove_prefix(end + (text.substr(end).starts_with(';') ? 1 : 0));
  }
}

/// Each result of a tool becomes a message of its own.
Status add_message(const Json& given, std::vector<ChatMessage>& messages) {
  ChatMessage message{text_of(given["role"]), text_of(given["content"])};
  if (message.role != "user" && message.role != "assistant" && message.role != "system")
    return error(kInvalid, "'role' must be user, assistant or system, not {}", given["role"].excerpt());
  if (!given["content"].string() && !given["content"].is_array())
    return {kInvalid, "'content' must be a string or an array of blocks"};
  bool has_results = false;
  for (const Json& block : given["content"].elements()) {
    const std::string type = text_of(block["type"]);
    const bool is_document = type == "document" && block["source"]["type"].string() == "text";
    if (type == "text" || is_document) {
      message.content.append(message.content.empty() ? "" : "\n")
          .append(text_of(is_document ? block["source"]["data"] : block["text"]));
    } else if (type == "thinking") {
      message.reasoning += text_of(block["thinking"]);
    } else if (type == "tool_use") {
      if (!block["name"].string() || !block["input"].is_object())
        return {kInvalid, "a tool_use needs a 'name', and an object as its 'input'"};
      message.tool_calls.push_back({text_of(block["id"]), text_of(block["name"]), block["input"].text()});
    } else if (type == "tool_result") {
      KEEL_ASSIGN(const std::string result, read_result(block["content"]));
      messages.push_back({"tool",
                          (block["is_error"].boolean() == true ? "Error: " : "") + result,
                          {},
                          text_of(block["tool_use_id"])});
      has_results = true;
    } else if (type != "redacted_thinking") {
      return error(StatusCode::kUnsupported, "content of the type {} is not supported, only text",
                   block["type"].excerpt());
    }
  }
  if (!has_results || !message.content.empty()) messages.push_back(std::move(message));
  return {};
}

Status read_custom_tools(Fields& fields, ChatRequest& chat) {
  const Json tools = fields.take("tools");
  if (!tools.is_null() && !tools.is_array()) return fields.wrong("an array");
  for (const Json& tool : tools.elements()) {
    if (tool["type"].string().value_or("custom") != "custom")
      return error(StatusCode::kUnsupported,
                   "'tools' of the type {} are not supported, only those with an input_schema",
                   tool["type"].excerpt());
    KEEL_TRY(add_tool(tool, "input_schema", chat));
  }
  const Json choice = fields.take("tool_choice");
  const std::string type = choice.is_null() ? "auto" : text_of(choice["type"]);
  const std::string name = text_of(choice["name"]);
  chat.may_call_several = choice["disable_parallel_tool_use"].boolean() != true && type != "tool";
  return choose_tools(fields, type == "any" || type == "tool" ? "required" : type,
                      {&name, type == "tool" ? 1U : 0U}, chat);
}

Result<Call> read_prompt(const ServedModel& served, Fields& fields) {
  Call call{served.defaults};
  ChatRequest chat = served.chat;
  KEEL_TRY(read_settings(fields, served.model, call));
  // In this API a model thinks only if it is asked to, and a client that has not asked expects no such block.
  if (!chat.reasons && chat.reasoning_effort.empty()) chat.reasons = false;
  KEEL_TRY(read_reasoning(fields, chat, call.request));
  const Json older_format = fields.take("output_format");
  const Json output = fields.take("output_config");
  if (output["effort"].string()) chat.reasoning_effort = text_of(output["effort"]);
  KEEL_TRY(read_form(fields, older_format.is_null() ? output["format"] : older_format, chat.json_schema,
                     chat.gbnf));
  KEEL_TRY(read_custom_tools(fields, chat));
  KEEL_ASSIGN(const std::string system, read_text(fields.take("system")));
  if (const std::string_view text = without_billing_header(system); !text.empty())
    chat.messages.push_back({"system", std::string(text)});
  const std::vector<Json> messages = fields.take("messages").elements();
  if (messages.empty()) return fields.wrong("an array of at least one message");
  for (std::size_t i = 0; i < messages.size(); ++i)
    KEEL_TRY(add_message(messages[i], chat.messages).within(fmt::format("messages[{}]", i)));
  KEEL_TRY(prepare(served, fields, chat, "messages", call));
  return call;
}

}  // namespace

Result<Call> read_message(const Caller& caller, Fields& fields) {
  KEEL_ASSIGN(Call call, read_prompt(caller.served, fields));
  call.writer = std::make_shared<MessageWriter>(caller.served, call);
  return call;
}

Result<Call> count_message_tokens(const Caller& caller, Fields& fields) {
  ServedModel unlimited = caller.served;
  unlimited.length = 0;
  KEEL_ASSIGN(const Call call, read_prompt(unlimited, fields));
  return Call{.reply = {{"input_tokens", call.prompts.front().size()}}};
}

}  // namespace keel::server
