// /v1/chat/completions and /v1/completions.

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "server/endpoints.h"
#include "server/llama_cpp/infill.h"
#include "server/openai/completion.h"
#include "server/parameters.h"

namespace keel::server {
namespace {

constexpr std::int32_t kMostAlternatives = 20;
constexpr std::int32_t kTokensOfAText = 16;  // OpenAI's default for /v1/completions.

Result<ChatMessage> message_of(const Json& given) {
  constexpr std::string_view kRoles[] = {"system", "developer", "user", "assistant", "tool"};
  ChatMessage message{.role = text_of(given["role"]),
                      .tool_call_id = text_of(given["tool_call_id"]),
                      .name = text_of(given["name"])};
  if (std::ranges::count(kRoles, message.role) == 0)
    return error(kInvalid, "'role' must be one of {}, not {}", join(kRoles, ", "), given["role"].excerpt());
  if (given["content"].is_null() && message.role != "assistant")
    return Status(kInvalid, "'content' is missing");
  KEEL_ASSIGN(message.content, message.role == "tool" ? read_result(given["content"])
                                                      : read_text(given["content"], &message.reasoning));
  for (const std::string_view name : {"reasoning_content", "reasoning", "reasoning_text", "thinking"}) {
    if (message.reasoning.empty()) message.reasoning = text_of(given[name]);
  }
  for (const std::string_view name : {"reasoning_details", "thinking_blocks"}) {
    for (const Json& block : message.reasoning.empty() ? given[name].elements() : std::vector<Json>())
      message.reasoning.append(text_of(block["text"])).append(text_of(block["thinking"]));
  }
  if (!given["function_call"].is_null())
    return Status(StatusCode::kUnsupported, "'function_call' is not supported; use 'tool_calls'");
  const Json calls = given["tool_calls"];
  if (!calls.is_null() && !calls.is_array()) return Status(kInvalid, "'tool_calls' must be an array");
  for (const Json& call : calls.elements()) {
    const Json name = call["function"]["name"];
    const Json arguments = call["function"]["arguments"];
    if (!name.string() || (!arguments.string() && !arguments.is_object()))
      return Status(kInvalid, "each of 'tool_calls' needs function.name and function.arguments");
    message.tool_calls.push_back(
        {text_of(call["id"]), text_of(name), arguments.is_object() ? arguments.text() : text_of(arguments)});
  }
  return message;
}

Status read_functions(Fields& fields, ChatRequest& chat) {
  const Json tools = fields.take("tools");
  if (!tools.is_null() && !tools.is_array()) return fields.wrong("an array");
  for (const Json& tool : tools.elements()) {
    if (tool["type"].string() != "function")
      return error(StatusCode::kUnsupported, "'tools' of the type {} are not supported here, only functions",
                   tool["type"].excerpt());
    KEEL_TRY(add_tool(tool["function"], "parameters", chat));
  }
  KEEL_TRY(fields.read("parallel_tool_calls", chat.may_call_several));
  const Json choice = fields.take("tool_choice");
  if (!choice.is_object()) return choose_tools(fields, choice.is_null() ? "auto" : text_of(choice), {}, chat);
  const Json allowed = choice["allowed_tools"];
  std::vector<std::string> names;
  for (const Json& tool : allowed.is_null() ? std::vector{choice} : allowed["tools"].elements())
    names.push_back(text_of(tool["function"]["name"]));
  if (allowed.is_null()) chat.may_call_several = false;
  return choose_tools(fields, allowed.is_null() ? "required" : text_of(allowed["mode"]), names, chat);
}

Status read_choices(Fields& fields, const Model& model, Call& call, Completion::Options& options) {
  KEEL_TRY(read_settings(fields, model, call));
  KEEL_TRY(fields.read("n", call.copies, 1, kMostChoices));
  const Json streaming = fields.take("stream_options");
  const Json usage = streaming["include_usage"];
  if ((!streaming.is_null() && !streaming.is_object()) || (!usage.is_null() && !usage.boolean()))
    return fields.wrong(R"(an object such as {"include_usage": true})");
  options.streams_usage = usage.boolean() == true;
  return {};
}

}  // namespace

Result<ChatRequest> read_conversation(const ServedModel& served, Fields& fields, GenerationRequest& request) {
  ChatRequest chat = served.chat;
  KEEL_TRY(read_reasoning(fields, chat, request));
  KEEL_TRY(read_functions(fields, chat));
  KEEL_TRY(read_form(fields, fields.take("response_format"), chat.json_schema, chat.gbnf));
  KEEL_TRY(compile_form(chat.json_schema, chat.gbnf).status());  // So that a failure names this field.
  // With vLLM's flags, a client can ask for a new turn after an assistant's message.
  KEEL_TRY(fields.read("add_generation_prompt", chat.options.add_generation_prompt));
  if (fields.take("add_generation_prompt").boolean() == true) chat.continues = false;
  if (const Json continues = fields.take("continue_final_message"); !continues.is_null())
    chat.continues = continues.boolean() != false;
  for (const Json& given : fields.take("messages").elements()) {
    Result<ChatMessage> message = message_of(given);
    KEEL_TRY(message.status().within(fmt::format("messages[{}]", chat.messages.size())));
    chat.messages.push_back(*std::move(message));
  }
  return chat;
}

Status read_prompts(const ServedModel& served, Fields& fields, Call& call, std::vector<std::string>* texts) {
  constexpr std::string_view kExpected =
      "a string, an array of the model's token ids, or an array of up to 128 of either";
  const Json given = fields.take("prompt");
  std::vector<Json> prompts = given.elements();
  if (prompts.empty() || prompts.front().real()) prompts = {given};
  if (std::ssize(prompts) > kMostChoices) return fields.wrong(kExpected);
  for (const Json& prompt : prompts) {
    if (!prompt.string() && !prompt.is_array()) return fields.wrong(kExpected);
    KEEL_ASSIGN(call.prompts.emplace_back(),
                prompt.string() ? served.model.tokenize(*prompt.string(), {.context_length = served.length})
                                : tokens_in(prompt, served.model));
    if (texts != nullptr) {
      KEEL_ASSIGN(texts->emplace_back(),
                  prompt.string() ? text_of(prompt) : served.model.detokenize(call.prompts.back()));
    }
    if (std::ssize(call.prompts.back()) > served.length) break;  // The generator will refuse this one.
  }
  return {};
}

Result<Call> read_chat_completion(const Caller& caller, Fields& fields) {
  const ServedModel& served = caller.served;
  Call call{served.defaults};
  Completion::Options options{.is_chat = true};
  KEEL_TRY(read_choices(fields, served.model, call, options));
  bool wants_logprobs = false;
  std::int32_t alternatives = 0;
  KEEL_TRY(fields.read("logprobs", wants_logprobs));
  KEEL_TRY(fields.read("top_logprobs", alternatives, 0, kMostAlternatives));
  if (alternatives > 0 && !wants_logprobs)
    return Status(kInvalid, "'top_logprobs' needs 'logprobs' to be true");
  if (wants_logprobs) call.request.logprobs = alternatives;
  KEEL_ASSIGN(ChatRequest chat, read_conversation(served, fields, call.request));
  KEEL_TRY(prepare(served, fields, chat, "messages", call));
  call.writer = std::make_shared<Completion>(served, call, std::move(options));
  return call;
}

Result<Call> read_completion(const Caller& caller, Fields& fields) {
  const ServedModel& served = caller.served;
  Call call{served.defaults};
  GenerationRequest& request = call.request;
  if (request.max_tokens < 0) request.max_tokens = kTokensOfAText;
  Completion::Options options;
  KEEL_TRY(read_choices(fields, served.model, call, options));
  KEEL_TRY(fields.read("logprobs", request.logprobs, 0, kMostAlternatives));
  std::string json_schema;
  std::string gbnf;
  KEEL_TRY(read_form(fields, fields.take("response_format"), json_schema, gbnf));
  KEEL_ASSIGN(request.grammar, compile_form(json_schema, gbnf));
  bool echoes = false;
  KEEL_TRY(fields.read("echo", echoes));
  request.scores_prompt = echoes && request.logprobs >= 0;
  Infill infill;
  KEEL_TRY(fields.read("suffix", infill.suffix));
  if (infill.suffix.empty()) {
    KEEL_TRY(read_prompts(served, fields, call, echoes ? &options.echoes : nullptr));
  } else {
    if (echoes) return Status(kInvalid, "'suffix' cannot go with 'echo'");
    KEEL_TRY(fields.read("prompt", infill.prefix));
    fields.blame("suffix");
    KEEL_ASSIGN(call.prompts.emplace_back(), infill_prompt(served, infill));
  }
  KEEL_TRY(fields.check_the_rest());
  call.writer = std::make_shared<Completion>(served, call, std::move(options));
  return call;
}

}  // namespace keel::server
