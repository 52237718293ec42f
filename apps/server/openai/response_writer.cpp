#include "server/openai/response_writer.h"

namespace keel::server {
namespace {

/// A model may give the one argument another name.
std::string input_in(const std::string& arguments) {
  const Result<Json> parsed = Json::parse_message(arguments, "the arguments", arguments.size());
  if (!parsed.ok() || parsed->members().empty()) return {};
  const Json value = parsed->contains("input") ? (*parsed)["input"] : parsed->members().front().second;
  return value.string() ? std::string(*value.string()) : value.text();
}

}  // namespace

ResponseWriter::ResponseWriter(const ServedModel& model, const Call& call, Options options)
    : PartWriter(model, call, "resp_"), options_(std::move(options)) {
  send("response.created", {{"response", whole()}});
  send("response.in_progress", {{"response", whole()}});
}

void ResponseWriter::send(std::string_view type, JsonValue fields) {
  fields["type"] = type;
  fields["sequence_number"] = sequence_++;
  emit(fields, type);
}

void ResponseWriter::send_about_item(std::string_view type, JsonValue fields) {
  fields["item_id"] = item_id_;
  fields["output_index"] = output_.size();
  if (parts.back().kind != Part::Kind::kCall) fields["content_index"] = 0;
  if (type.starts_with("response.output_text")) fields["logprobs"] = JsonValue::array();
  send(type, std::move(fields));
}

/// Codex gives up on a stream that has only comments for minutes.
std::string ResponseWriter::ping() {
  send("response.in_progress", {{"response", whole()}});
  return take_events();
}

void ResponseWriter::fail(const ApiError& error) {
  JsonValue response = whole();
  response["status"] = "failed";
  response["error"] = {{"code", !error.code.empty()   ? error.code.c_str()
                                : error.status >= 500 ? "server_error"
                                                      : "invalid_prompt"},
                       {"message", error.message}};
  send("response.failed", {{"response", std::move(response)}});
}

JsonValue ResponseWriter::whole() const {
  const bool is_over = finish != Finish::kNotYet;
  JsonValue response = {{"id", id},
                        {"object", "response"},
                        {"created_at", created},
                        {"model", served.name},
                        {"status", !is_over             ? "in_progress"
                                   : is_cut_off(finish) ? "incomplete"
                                                        : "completed"},
                        {"error", nullptr}};
  response["incomplete_details"] =
      is_cut_off(finish) ? JsonValue{{"reason", "max_output_tokens"}} : JsonValue();
  response["output"] = output_;
  for (const auto& [name, value] : options_.settings.items()) response[name] = value;
  response["usage"] = nullptr;
  if (!is_over) return response;
  response["usage"] = {{"input_tokens", usage.prompt},
                       {"input_tokens_details", {{"cached_tokens", usage.cached}, {"cache_write_tokens", 0}}},
                       {"output_tokens", usage.generated},
                       {"output_tokens_details", {{"reasoning_tokens", usage.reasoning}}},
                       {"total_tokens", usage.prompt + usage.generated}};
  response["timings"] = timings();
  return response;
}

const ResponseWriter::ClientTool* ResponseWriter::custom_tool() const {
  const ClientTool* tool =
      parts.back().kind == Part::Kind::kCall ? &options_.tools.at(parts.back().name) : nullptr;
  return tool != nullptr && tool->is_custom ? tool : nullptr;
}

JsonValue ResponseWriter::content_json() const {
  const Part& part = parts.back();
  if (part.kind == Part::Kind::kReasoning) return {{"type", "reasoning_text"}, {"text", part.text}};
  return {{"type", "output_text"},
          {"text", part.text},
          {"annotations", JsonValue::array()},
          {"logprobs", JsonValue::array()}};
}

JsonValue ResponseWriter::item_json(bool is_open) const {
  const Part& part = parts.back();
  JsonValue item = {{"id", item_id_},
                    {"status", is_open            ? "in_progress"
                               : part.is_complete ? "completed"
                                                  : "incomplete"}};
  if (part.kind == Part::Kind::kCall) {
    const ClientTool& tool = options_.tools.at(part.name);
    item["type"] = tool.is_custom ? "custom_tool_call" : "function_call";
    item["call_id"] = part.call_id;
    item["name"] = tool.name;
    if (!tool.space.empty()) item["namespace"] = tool.space;
    item[tool.is_custom ? "input" : "arguments"] = tool.is_custom ? input_ : part.text;
    return item;
  }
  item["content"] = is_open ? JsonValue::array() : JsonValue::array({content_json()});
  item["type"] = part.kind == Part::Kind::kText ? "message" : "reasoning";
  if (part.kind == Part::Kind::kText) {
    item["role"] = "assistant";
    return item;
  }
  item["summary"] = JsonValue::array();
  if (options_.wants_encrypted_reasoning && !is_open)
    item["encrypted_content"] = std::string(kOwnReasoning) + part.text;
  return item;
}

void ResponseWriter::open_part() {
  const Part::Kind kind = parts.back().kind;
  item_id_ = unique_id(kind == Part::Kind::kReasoning ? "rs_"
                       : kind == Part::Kind::kText    ? "msg_"
                       : custom_tool() != nullptr     ? "ctc_"
                                                      : "fc_");
  input_.clear();
  decoded_ = 0;
  send("response.output_item.added", {{"output_index", output_.size()}, {"item", item_json(true)}});
  if (kind != Part::Kind::kCall) send_about_item("response.content_part.added", {{"part", content_json()}});
}

void ResponseWriter::extend_part(std::string_view more) {
  const Part& part = parts.back();
  if (custom_tool() == nullptr) {
    return send_about_item(part.kind == Part::Kind::kReasoning ? "response.reasoning_text.delta"
                           : part.kind == Part::Kind::kText    ? "response.output_text.delta"
                                                               : "response.function_call_arguments.delta",
                           {{"delta", more}});
  }
  constexpr std::string_view kKey = "\"input\"";
  if (decoded_ == 0) {
    const std::size_t key = part.text.find('"');
    const std::size_t value = key != std::string::npos && part.text.compare(key, kKey.size(), kKey) == 0
                                  ? part.text.find_first_not_of(": \t\r\n", key + kKey.size())
                                  : std::string::npos;
    if (value == std::string::npos || part.text[value] != '"') return;
    decoded_ = value + 1;
  }
  // This fails inside an escape, and from the closing quote on.
  const Result<Json> piece = Json::parse_message('"' + part.text.substr(decoded_) + '"', "the input", 2);
  if (!piece.ok() || decoded_ == part.text.size()) return;
  decoded_ = part.text.size();
  input_ += *piece->string();
  send_about_item("response.custom_tool_call_input.delta", {{"delta", *piece->string()}});
}

void ResponseWriter::close_part() {
  const Part& part = parts.back();
  if (custom_tool() != nullptr) {
    if (const std::string all = input_in(part.text); all.size() > input_.size()) {
      send_about_item("response.custom_tool_call_input.delta", {{"delta", all.substr(input_.size())}});
      input_ = all;
    }
    send_about_item("response.custom_tool_call_input.done", {{"input", input_}});
  } else if (part.kind == Part::Kind::kCall) {
    send_about_item("response.function_call_arguments.done",
                    {{"name", options_.tools.at(part.name).name}, {"arguments", part.text}});
  } else {
    send_about_item(
        part.kind == Part::Kind::kText ? "response.output_text.done" : "response.reasoning_text.done",
        {{"text", part.text}});
    send_about_item("response.content_part.done", {{"part", content_json()}});
  }
  // A client would run a call that it gets as done, so one that was cut off is left out.
  if (part.kind == Part::Kind::kCall && !part.is_complete) return;
  send("response.output_item.done", {{"output_index", output_.size()}, {"item", item_json(false)}});
  output_.push_back(item_json(false));
}

void ResponseWriter::end() {
  JsonValue response = whole();
  if (options_.store) options_.store(response);
  send(is_cut_off(finish) ? "response.incomplete" : "response.completed",
       {{"response", std::move(response)}});
}

}  // namespace keel::server
