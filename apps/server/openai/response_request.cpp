// /v1/responses.

#include <algorithm>

#include "base/errors.h"
#include "server/endpoints.h"
#include "server/openai/response_writer.h"
#include "server/parameters.h"

namespace keel::server {
namespace {

std::string prefix_for(std::string_view space) {
  return space.empty() ? "" : std::string(space) + (space.ends_with('_') ? "" : "__");
}
std::string flat_name(const Json& item) {
  return prefix_for(text_of(item["namespace"])) + text_of(item["name"]);
}

Status add_client_tool(const Json& tool, const std::string& space, ChatRequest& chat,
                       ResponseWriter::Options& options) {
  const std::string type = text_of(tool["type"]);
  if (type == "namespace" && space.empty()) {
    const std::size_t first = chat.tools.size();
    for (const Json& inner : tool["tools"].elements())
      KEEL_TRY(add_client_tool(inner, text_of(tool["name"]), chat, options));
    if (first < chat.tools.size() && tool["description"].string())
      chat.tools[first]
          .description.append("\n\nAbout the tools of this group: ")
          .append(text_of(tool["description"]));
    return {};
  }
  // Codex offers these by default. The model can do without them, and is not told of them.
  if (type.starts_with("web_search") || type == "image_generation" || type == "tool_search") {
    note_ignored("the hosted tool", type);
    return {};
  }
  if (type != "function" && type != "custom")
    return error(StatusCode::kUnsupported,
                 "'tools' of the type {} are not supported, only function, custom and namespace",
                 tool["type"].excerpt());
  KEEL_TRY(add_tool(tool, "parameters", chat, prefix_for(space)));
  Tool& added = chat.tools.back();
  if (!options.tools
           .try_emplace(added.name,
                        ResponseWriter::ClientTool{text_of(tool["name"]), space, type == "custom"})
           .second)
    return error(kInvalid, "two 'tools' have the name '{}'", printable(added.name));
  if (type != "custom") return {};
  added.parameters =
      R"({"type": "object", "properties": {"input": {"type": "string", "description": "The whole input, as plain text."}}, "required": ["input"]})";
  if (const Json format = tool["format"]; format["type"].string() == "grammar")
    added.description += fmt::format("\n\nThe input must follow this {} grammar:\n{}",
                                     text_of(format["syntax"]), text_of(format["definition"]));
  return {};
}

Status read_client_tools(Fields& fields, ChatRequest& chat, ResponseWriter::Options& options) {
  const Json tools = fields.take("tools");
  if (!tools.is_null() && !tools.is_array()) return fields.wrong("an array");
  for (const Json& tool : tools.elements()) KEEL_TRY(add_client_tool(tool, {}, chat, options));
  KEEL_TRY(fields.read("parallel_tool_calls", chat.may_call_several));
  const Json choice = fields.take("tool_choice");
  if (!choice.is_object()) return choose_tools(fields, choice.is_null() ? "auto" : text_of(choice), {}, chat);
  const bool is_list = choice["type"].string() == "allowed_tools";
  std::vector<std::string> names;
  for (const Json& tool : is_list ? choice["tools"].elements() : std::vector{choice})
    names.push_back(flat_name(tool));
  if (!is_list) chat.may_call_several = false;
  return choose_tools(fields, is_list ? text_of(choice["mode"]) : "required", names, chat);
}

/// The items of one answer become one message.
Status add_item(const Json& item, std::vector<ChatMessage>& messages) {
  const std::string type = item.contains("type") ? text_of(item["type"]) : "message";
  const std::string role = text_of(item["role"]);
  const auto answer = [&](bool comes_first) -> ChatMessage& {
    const bool goes_on =
        !messages.empty() && messages.back().role == "assistant" &&
        !(comes_first && (!messages.back().content.empty() || !messages.back().tool_calls.empty()));
    return goes_on ? messages.back() : messages.emplace_back(ChatMessage{"assistant"});
  };
  if (type == "message") {
    if (role != "user" && role != "assistant" && role != "system" && role != "developer")
      return error(kInvalid, "'role' must be user, assistant, system or developer, not {}",
                   item["role"].excerpt());
    KEEL_ASSIGN(const std::string text, read_text(item["content"]));
    std::string& content =
        (role == "assistant" ? answer(false) : messages.emplace_back(ChatMessage{role})).content;
    content.append(content.empty() ? "" : "\n\n").append(text);
  } else if (type == "agent_message") {  // Codex passes these between its agents.
    std::string& content = messages.emplace_back(ChatMessage{"user"}).content;
    for (const Json& part : item["content"].elements())
      content.append(text_of(part["text"])).append(text_of(part["encrypted_content"]));
  } else if (type == "reasoning") {
    const std::string sealed = text_of(item["encrypted_content"]);
    KEEL_ASSIGN(const std::string text,
                read_text(item[item["content"].elements().empty() ? "summary" : "content"]));
    answer(true).reasoning += sealed.starts_with(kOwnReasoning) ? sealed.substr(kOwnReasoning.size()) : text;
  } else if (type == "function_call" || type == "custom_tool_call") {
    const std::string arguments = type == "function_call" ? text_of(item["arguments"])
                                                          : to_json_text({{"input", text_of(item["input"])}});
    if (!item["name"].string()) return {kInvalid, "a call needs a 'name'"};
    answer(false).tool_calls.push_back({text_of(item["call_id"]), flat_name(item), arguments});
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    KEEL_ASSIGN(std::string output, read_result(item["output"]));
    messages.push_back({"tool", std::move(output), {}, text_of(item["call_id"])});
  } else {
    return error(StatusCode::kUnsupported, "items of the type {} are not supported", item["type"].excerpt());
  }
  return {};
}

/// The items of the earlier responses, and then the request's own.
Result<std::vector<Json>> read_items(const Caller& caller, Fields& fields) {
  std::vector<Json> items;
  if (const Json earlier = fields.take("previous_response_id"); !earlier.is_null()) {
    const auto stored = caller.responses.find(caller.key, text_of(earlier));
    if (!stored)
      return error(kInvalid, "there is no previous response {}. Keel keeps only the latest, in memory.",
                   earlier.excerpt());
    items = stored->input.elements();
    for (const Json& item : stored->json["output"].elements()) items.push_back(item);
  }
  const Json input = fields.take("input");
  if (input.string()) {
    KEEL_ASSIGN(
        items.emplace_back(),
        Json::parse_message(to_json_text({{"role", "user"}, {"content", text_of(input)}}), "the input", 8));
  } else if (!input.is_array() && !input.is_null()) {
    return fields.wrong("a string or an array of items");
  }
  constexpr std::size_t kLeastCharge = 4096;  // For the search.
  std::size_t referred_bytes = 0;
  for (const Json& item : input.elements()) {
    const bool refers =
        item["type"].string() == "item_reference" || (item.members().size() == 1 && item.contains("id"));
    items.push_back(refers ? caller.responses.find_item(caller.key, text_of(item["id"])) : item);
    if (refers && items.back().is_null())
      return error(kInvalid, "there is no stored item {}", item["id"].excerpt());
    if (refers) referred_bytes += std::max(items.back().text().size(), kLeastCharge);
    if (referred_bytes > ResponseStore::kMostBytes)
      return error(StatusCode::kOutOfRange,
                   "the items that 'input' refers to are larger than the limit of {}",
                   format_bytes(ResponseStore::kMostBytes));
  }
  return items;
}

JsonValue repeated_settings(Fields& fields, const ChatRequest& chat, const SamplerOptions& sampling) {
  JsonValue settings = {{"tools", JsonValue::array()},
                        {"tool_choice", "auto"},
                        {"parallel_tool_calls", chat.may_call_several},
                        {"temperature", json_number(sampling.temperature)},
                        {"top_p", json_number(sampling.top_p)},
                        {"metadata", JsonValue::object()}};
  for (const char* name : {"instructions", "max_output_tokens", "metadata", "previous_response_id",
                           "reasoning", "text", "tool_choice", "tools"}) {
    if (const Json value = fields.take(name); !value.is_null()) settings[name] = value.value();
  }
  return settings;
}

/// A response that cannot be stored is only missing later.
void store_response(const Caller& caller, const std::vector<Json>& items, const JsonValue& response) {
  JsonValue both = {{"input", JsonValue::array()}, {"response", response}};
  for (const Json& item : items) both["input"].push_back(item.value());
  const std::string text = to_json_text(both);
  if (const Result<Json> parsed = Json::parse_message(text, "the response", text.size()); parsed.ok())
    caller.responses.add(caller.key, {text_of((*parsed)["response"]["id"]), (*parsed)["input"],
                                      (*parsed)["response"], text.size()});
}

}  // namespace

Result<Call> read_response(const Caller& caller, Fields& fields) {
  const ServedModel& served = caller.served;
  Call call{served.defaults};
  ChatRequest chat = served.chat;
  ResponseWriter::Options options;
  KEEL_TRY(read_settings(fields, served.model, call));
  KEEL_TRY(read_reasoning(fields, chat, call.request));
  KEEL_TRY(read_client_tools(fields, chat, options));
  KEEL_TRY(read_form(fields, fields.take("text")["format"], chat.json_schema, chat.gbnf));
  KEEL_TRY(compile_form(chat.json_schema, chat.gbnf).status());
  for (const Json& extra : fields.take("include").elements()) {
    if (text_of(extra).ends_with("logprobs"))
      return Status(StatusCode::kUnsupported, "only /v1/chat/completions and /v1/completions give logprobs");
    if (extra.string() == "reasoning.encrypted_content") options.wants_encrypted_reasoning = true;
  }
  std::string instructions;
  KEEL_TRY(fields.read("instructions", instructions));
  if (!instructions.empty()) chat.messages.push_back({"system", instructions});
  KEEL_ASSIGN(std::vector<Json> items, read_items(caller, fields));
  for (std::size_t i = 0; i < items.size(); ++i)
    KEEL_TRY(add_item(items[i], chat.messages).within(fmt::format("item {}", i)));
  // An output item that is sent back is a finished answer.
  if (!items.empty() && items.back()["status"].string() == "completed") chat.continues = false;
  bool stores = true;
  KEEL_TRY(fields.read("store", stores));
  options.settings = repeated_settings(fields, chat, call.request.sampling);
  options.settings["store"] = stores;
  KEEL_TRY(prepare(served, fields, chat, "input", call));
  if (stores)
    options.store = [caller, kept = std::move(items)](const JsonValue& response) {
      store_response(caller, kept, response);
    };
  call.writer = std::make_shared<ResponseWriter>(served, call, std::move(options));
  return call;
}

Result<Call> count_response_tokens(const Caller& caller, Fields& fields) {
  ServedModel unlimited = caller.served;
  unlimited.length = 0;
  KEEL_ASSIGN(const Call call, read_response({unlimited, caller.responses, caller.key}, fields));
  return Call{.reply = {{"object", "response.input_tokens"}, {"input_tokens", call.prompts.front().size()}}};
}

}  // namespace keel::server
