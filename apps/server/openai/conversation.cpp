#include <algorithm>

#include "base/errors.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "chat/chat_template.h"
#include "server/openai/call.h"

namespace keel::server {
namespace {

constexpr std::size_t kMostTools = 1024;

bool mentions(std::string_view source, std::string_view word) {
  return source.find(word) != std::string_view::npos;
}

Result<std::string> read_content(const Json& content) {
  if (content.is_null() || content.string()) return std::string(content.string().value_or(""));
  if (!content.is_array()) return Status(kInvalid, "'content' must be a string or an array of parts");
  std::vector<std::string_view> texts;
  for (const Json& part : content.elements()) {
    if (part["type"].string() != "text")
      return error(StatusCode::kUnsupported, "content of the type {} is not supported, only text",
                   part["type"].excerpt());
    if (!part["text"].string()) return Status(kInvalid, "a part's 'text' must be a string");
    texts.push_back(*part["text"].string());
  }
  return join(texts, "\n");
}

Result<ChatMessage> read_message(const Json& given, std::string_view source) {
  constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};
  ChatMessage message{std::string(given["role"].string().value_or(""))};
  if (std::ranges::count(kRoles, message.role) == 0)
    return error(kInvalid, "'role' must be one of {}, not {}", join(kRoles, ", "), given["role"].excerpt());
  if (message.role == "developer" && !mentions(source, "'developer'") && !mentions(source, "\"developer\""))
    message.role = "system";
  if (given["content"].is_null() && message.role != "assistant")
    return Status(kInvalid, "'content' is missing");
  KEEL_ASSIGN(message.content, read_content(given["content"]));
  if (!given["function_call"].is_null())
    return Status(StatusCode::kUnsupported, "'function_call' is not supported; use 'tool_calls'");
  message.tool_call_id = given["tool_call_id"].string().value_or("");
  message.name = given["name"].string().value_or("");
  message.reasoning = given["reasoning_content"].string().value_or("");
  const Json calls = given["tool_calls"];
  if (!calls.is_null() && !calls.is_array()) return Status(kInvalid, "'tool_calls' must be an array");
  for (const Json& call : calls.elements()) {
    const Json name = call["function"]["name"];
    const Json arguments = call["function"]["arguments"];
    if (!name.string() || (!arguments.string() && !arguments.is_object()))
      return Status(kInvalid, "each of 'tool_calls' needs function.name and function.arguments");
    message.tool_calls.push_back(
        {std::string(call["id"].string().value_or("")), std::string(*name.string()),
         arguments.is_object() ? arguments.text() : std::string(*arguments.string())});
  }
  return message;
}

Result<std::vector<Tool>> read_tools(Fields& fields) {
  const Json given = fields.take("tools");
  if (!given.is_null() && (!given.is_array() || given.elements().size() > kMostTools))
    return fields.wrong(fmt::format("an array of up to {} tools", kMostTools));
  std::vector<Tool> tools;
  for (const Json& tool : given.elements()) {
    if (tool["type"].string() != "function")
      return error(StatusCode::kUnsupported, "'tools' of the type {} are not supported, only functions",
                   tool["type"].excerpt());
    const Json function = tool["function"];
    const std::string_view name = function["name"].string().value_or("");
    const Json parameters = function["parameters"];
    if (name.empty() || name.size() > 256 || (!parameters.is_null() && !parameters.is_object()))
      return fields.wrong("functions, each with a name of up to 256 bytes, and an object as its parameters");
    tools.push_back({std::string(name), parameters, function["strict"].boolean() == true});
  }
  return tools;
}

/// Leaves the tools that may be called.
Status read_tool_choice(Fields& fields, Toolbox& toolbox) {
  KEEL_TRY(fields.read("parallel_tool_calls", toolbox.may_call_several));
  const Json choice = fields.take("tool_choice");
  if (choice.string() == "none") toolbox.tools.clear();
  if (choice.is_null() || choice.string() == "auto" || choice.string() == "none") return {};
  toolbox.must_call = true;
  if (choice.string() != "required") {
    const std::optional<std::string_view> name = choice["function"]["name"].string();
    std::erase_if(toolbox.tools, [&](const Tool& tool) { return tool.name != name; });
    toolbox.may_call_several = false;
  }
  return toolbox.tools.empty()
             ? fields.wrong(R"("auto", "none", or with 'tools' "required" or one of their functions)")
             : Status();
}

/// The server's, then the request's.
Result<std::string> read_variables(const ServedModel& served, Fields& fields, std::string_view source,
                                   const Json& tools) {
  KEEL_ASSIGN(const Json own,
              Json::parse_message(served.chat.variables.empty() ? "{}" : served.chat.variables,
                                  "the template's variables", Json::kMaxBytes));
  const Json given = fields.take("chat_template_kwargs");
  if (!given.is_null() && !given.is_object()) return fields.wrong("an object");
  JsonValue variables = JsonValue::object();
  for (const Json& object : {own, given}) {
    for (const auto& [name, value] : object.members()) variables[std::string(name)] = value.value();
  }
  if (const Json effort = fields.take("reasoning_effort"); !effort.is_null()) {
    if (!mentions(source, "reasoning_effort"))
      return Status(StatusCode::kUnsupported,
                    "the parameter 'reasoning_effort' is not supported by this model's template");
    variables["reasoning_effort"] = effort.value();
  }
  if (!tools.is_null()) variables["tools"] = tools.value();
  return to_json_text(variables);
}

Thinking thinking_after(const Model& model, std::span<const Token> prompt, std::string_view source) {
  if (!mentions(source, "think>")) return Thinking::kNever;
  std::string end;
  for (const Token token : prompt.last(std::min<std::size_t>(prompt.size(), 12)))
    end += model.piece(token, true);
  return trim(end).ends_with("<think>") ? Thinking::kHasStarted : Thinking::kMayStart;
}

}  // namespace

Status read_conversation(const ServedModel& served, Fields& fields, const Json& schema, Call& call) {
  Toolbox toolbox{};
  KEEL_ASSIGN(toolbox.tools, read_tools(fields));
  KEEL_TRY(read_tool_choice(fields, toolbox));
  const bool has_tools = !toolbox.tools.empty();
  fields.blame("messages");
  KEEL_ASSIGN(const std::string_view source, engine::chat_template(served.model, served.chat, has_tools));
  const Json tools = has_tools ? fields.take("tools") : Json();
  const bool is_bound = call.request.grammar || toolbox.must_call;
  if (has_tools) {
    const std::optional<ToolFormat> format = tool_format_of(source);
    if (!format) {
      return {
          StatusCode::kUnsupported,
          "the parameter 'tools' is not supported by this model's template: Keel reads calls in the formats "
          "of Qwen, Llama 3 and Granite"};
    }
    toolbox.format = *format;
  }

  ChatOptions options = served.chat;
  options.context_length = served.length;
  KEEL_ASSIGN(options.variables, read_variables(served, fields, source, tools));
  std::vector<ChatMessage> messages;
  for (const Json& given : fields.take("messages").elements()) {
    Result<ChatMessage> message = read_message(given, source);
    if (!message.ok()) return message.status().within(fmt::format("messages[{}]", messages.size()));
    messages.push_back(*std::move(message));
  }
  if (messages.empty()) return fields.wrong("an array of at least one message");
  KEEL_ASSIGN(call.prompts.emplace_back(), tokenize_chat(served.model, messages, options));
  KEEL_ASSIGN(call.request.fork_points,
              find_fork_points(served.model, messages, options, call.prompts.front()));
  if (!is_bound) call.thinking = thinking_after(served.model, call.prompts.front(), source);
  if (!has_tools) return {};
  fields.blame("tools");
  KEEL_ASSIGN(call.request.grammar, toolbox.grammar(schema, call.thinking));
  call.toolbox = std::move(toolbox);
  return {};
}

}  // namespace keel::server
