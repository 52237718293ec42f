#include "server/anthropic/message_writer.h"

namespace keel::server {
namespace {

/// Clients send reasoning back only if it has a signature. Keel does not check it.
constexpr std::string_view kSignature = "keel";

}  // namespace

void MessageWriter::send(std::string_view type, JsonValue fields) {
  fields["type"] = type;
  emit(fields, type);
}

std::string MessageWriter::ping() {
  send("ping", JsonValue::object());
  return take_events();
}

JsonValue MessageWriter::block_json(const Part& part) {
  if (part.kind == Part::Kind::kText) return {{"type", "text"}, {"text", part.text}};
  if (part.kind == Part::Kind::kReasoning)
    return {
        {"type", "thinking"}, {"thinking", part.text}, {"signature", part.text.empty() ? "" : kSignature}};
  const Result<Json> input = Json::parse_message(part.text, "the arguments", part.text.size());
  return {{"type", "tool_use"},
          {"id", part.call_id},
          {"name", part.name},
          {"input", input.ok() ? input->value() : JsonValue::object()}};
}

JsonValue MessageWriter::whole() const {
  JsonValue content = JsonValue::array();
  for (const Part& part : parts) {
    if (part.kind != Part::Kind::kCall || part.is_complete) content.push_back(block_json(part));
  }
  const char* reason = finish == Finish::kMaxTokens     ? "max_tokens"
                       : finish == Finish::kContextFull ? "model_context_window_exceeded"
                       : has_call()                     ? "tool_use"
                       : finish == Finish::kStopText    ? "stop_sequence"
                                                        : "end_turn";
  return {{"id", id},
          {"type", "message"},
          {"role", "assistant"},
          {"model", served.name},
          {"content", std::move(content)},
          {"stop_reason", finish == Finish::kNotYet ? JsonValue() : JsonValue(reason)},
          {"stop_sequence", finish == Finish::kStopText ? JsonValue(stop_text) : JsonValue()},
          {"usage",
           {{"input_tokens", usage.prompt - usage.cached},
            {"cache_read_input_tokens", usage.cached},
            {"cache_creation_input_tokens", 0},
            {"output_tokens", usage.generated}}}};
}

void MessageWriter::open_part() {
  send("content_block_start", {{"index", parts.size() - 1}, {"content_block", block_json(parts.back())}});
}

void MessageWriter::send_delta(std::string_view type, const char* name, std::string_view text) {
  send("content_block_delta", {{"index", parts.size() - 1}, {"delta", {{"type", type}, {name, text}}}});
}

void MessageWriter::extend_part(std::string_view more) {
  switch (parts.back().kind) {
    case Part::Kind::kReasoning: return send_delta("thinking_delta", "thinking", more);
    case Part::Kind::kText: return send_delta("text_delta", "text", more);
    case Part::Kind::kCall: return send_delta("input_json_delta", "partial_json", more);
  }
}

void MessageWriter::close_part() {
  if (parts.back().kind == Part::Kind::kReasoning) send_delta("signature_delta", "signature", kSignature);
  send("content_block_stop", {{"index", parts.size() - 1}});
}

void MessageWriter::end() {
  JsonValue message = whole();
  send("message_delta",
       {{"delta", {{"stop_reason", message["stop_reason"]}, {"stop_sequence", message["stop_sequence"]}}},
        {"usage", message["usage"]}});
  send("message_stop", JsonValue::object());
}

}  // namespace keel::server
