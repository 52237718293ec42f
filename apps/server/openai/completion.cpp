#include "server/openai/completion.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "base/errors.h"
#include "base/json_value.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "keel/base/version.h"

namespace keel::server {
namespace {

std::string unique_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

/// Spells a token that is only part of a character as OpenAI does, so that such tokens stay distinct.
std::string token_spelling(std::string_view bytes) {
  if (text::valid_utf8_prefix(bytes) == bytes.size()) return std::string(bytes);
  std::string escaped = "bytes:";
  for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
  return escaped;
}

}  // namespace

Completion::Completion(const ServedModel& served, Call call)
    : served_(served),
      call_(std::move(call)),
      id_(unique_id(call_.is_chat ? "chatcmpl-" : "cmpl-")),
      created_(std::time(nullptr)),
      choices_(call_.choices(), {Splitter(call_.toolbox ? &*call_.toolbox : nullptr, call_.thinking)}),
      unfinished_(choices_.size()) {
  for (const std::vector<Token>& prompt : call_.prompts) prompt_tokens_ += prompt.size();
}

void Completion::add(const Generated& generated) {
  Choice& choice = choices_[generated.request];
  choice.splitter.add(generated, choice.parts);
  if (call_.request.logprobs >= 0 && generated.token >= 0 &&
      std::ranges::count(served_.model.info().end_tokens, generated.token) == 0) {
    choice.logprobs.push_back(
        {{generated.token, generated.logprob}, generated.alternatives, choice.characters});
    choice.characters += text::count_characters(served_.model.piece(generated.token));
  }
  if (generated.finish == Finish::kNotYet) return;
  for (ToolCall& call : choice.parts.calls) call.id = unique_id("call_");
  const bool is_cut_off = generated.finish == Finish::kMaxTokens || generated.finish == Finish::kContextFull;
  choice.finish = is_cut_off ? "length" : choice.parts.calls.empty() ? "stop" : "tool_calls";
  generated_tokens_ += static_cast<std::size_t>(generated.token_count);
  if (generated.request % call_.copies == 0) cached_tokens_ += static_cast<std::size_t>(generated.reused);
  --unfinished_;
}

JsonValue Completion::chat_logprobs(const Choice& choice) const {
  const auto entry_of = [&](const Logprob& logprob) {
    const std::string_view bytes = served_.model.piece(logprob.token, true);
    JsonValue entry = JsonValue::object();
    entry["token"] = token_spelling(bytes);
    entry["logprob"] = json_number(logprob.value);
    entry["bytes"] = std::vector<std::uint8_t>(bytes.begin(), bytes.end());
    return entry;
  };
  JsonValue logprobs = {{"content", JsonValue::array()}, {"refusal", nullptr}};
  for (const TokenLogprobs& step : choice.logprobs) {
    JsonValue entry = entry_of(step.chosen);
    JsonValue& top = entry["top_logprobs"] = JsonValue::array();
    for (const Logprob& other : step.alternatives) top.push_back(entry_of(other));
    logprobs["content"].push_back(std::move(entry));
  }
  return logprobs;
}

JsonValue Completion::text_logprobs(const Choice& choice) const {
  const auto name = [&](Token token) { return token_spelling(served_.model.piece(token, true)); };
  JsonValue logprobs = JsonValue::object();
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    logprobs[key] = JsonValue::array();
  for (const TokenLogprobs& step : choice.logprobs) {
    JsonValue top = JsonValue::object();
    for (const Logprob& other : step.alternatives) top[name(other.token)] = json_number(other.value);
    if (std::ranges::count(step.alternatives, step.chosen.token, &Logprob::token) == 0)
      top[name(step.chosen.token)] = json_number(step.chosen.value);
    logprobs["tokens"].push_back(name(step.chosen.token));
    logprobs["token_logprobs"].push_back(json_number(step.chosen.value));
    logprobs["top_logprobs"].push_back(std::move(top));
    logprobs["text_offset"].push_back(step.offset);
  }
  return logprobs;
}

JsonValue Completion::message_json(const Choice& choice) const {
  const auto& [content, reasoning, calls] = choice.parts;
  JsonValue message = JsonValue::object();
  if (!choice.has_started) message["role"] = "assistant";
  if (!choice.has_started || !content.empty())
    message["content"] = !calls.empty() && trim(content).empty() ? JsonValue() : JsonValue(content);
  if (!reasoning.empty()) message["reasoning_content"] = reasoning;
  if (calls.empty()) return message;
  JsonValue& tool_calls = message["tool_calls"] = JsonValue::array();
  for (const ToolCall& call : calls) {
    JsonValue entry = JsonValue::object();
    if (call_.streams) entry["index"] = tool_calls.size();
    entry["id"] = call.id;
    entry["type"] = "function";
    entry["function"] = {{"name", call.name}, {"arguments", call.arguments}};
    tool_calls.push_back(std::move(entry));
  }
  return message;
}

JsonValue Completion::choice_json(std::size_t index, const Choice& choice) const {
  JsonValue json = {{"index", index}};
  if (call_.is_chat) {
    json[call_.streams ? "delta" : "message"] = message_json(choice);
  } else {
    json["text"] = choice.parts.content;
  }
  const bool has_logprobs = call_.request.logprobs >= 0 && (!call_.streams || !choice.logprobs.empty());
  json["logprobs"] = !has_logprobs   ? JsonValue()
                     : call_.is_chat ? chat_logprobs(choice)
                                     : text_logprobs(choice);
  json["finish_reason"] = choice.finish.empty() ? JsonValue() : JsonValue(choice.finish);
  return json;
}

JsonValue Completion::usage() const {
  return {{"prompt_tokens", prompt_tokens_},
          {"completion_tokens", generated_tokens_},
          {"total_tokens", prompt_tokens_ + generated_tokens_},
          {"prompt_tokens_details", {{"cached_tokens", cached_tokens_}}}};
}

JsonValue Completion::response(JsonValue choices, JsonValue usage) const {
  const char* kind = !call_.is_chat  ? "text_completion"
                     : call_.streams ? "chat.completion.chunk"
                                     : "chat.completion";
  JsonValue json = {{"id", id_},
                    {"object", kind},
                    {"created", created_},
                    {"model", served_.name},
                    {"system_fingerprint", "keel-" KEEL_VERSION}};
  json["choices"] = std::move(choices);
  json["usage"] = std::move(usage);
  return json;
}

std::string Completion::take_events() {
  std::string events;
  const auto emit = [&](std::string_view data) { events.append("data: ").append(data).append("\n\n"); };
  const auto emit_choice = [&](std::size_t index, const Choice& choice) {
    emit(to_json_text(response(JsonValue::array({choice_json(index, choice)}), nullptr)));
  };
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    Choice& choice = choices_[index];
    const AnswerParts& parts = choice.parts;
    const std::string_view finish = std::exchange(choice.finish, {});
    const bool has_output = !parts.content.empty() || !parts.reasoning.empty() || !parts.calls.empty() ||
                            !choice.logprobs.empty();
    if (has_output || (call_.is_chat && !finish.empty() && !choice.has_started)) {
      emit_choice(index, choice);
      choice.has_started = true;
      choice.parts = {};
      choice.logprobs.clear();
    }
    // Some clients read nothing else from the chunk that has the reason.
    if (!finish.empty()) emit_choice(index, {choice.splitter, {}, {}, 0, finish, true});
  }
  if (is_finished() && call_.streams_usage) emit(to_json_text(response(JsonValue::array(), usage())));
  if (is_finished()) emit("[DONE]");
  return events;
}

std::string Completion::whole() const {
  JsonValue choices = JsonValue::array();
  for (const Choice& choice : choices_) choices.push_back(choice_json(choices.size(), choice));
  return to_json_text(response(std::move(choices), usage()));
}

std::string Completion::summary() const {
  return fmt::format("{}: {} tokens of prompt, {} of them cached, and {} generated", id_, prompt_tokens_,
                     cached_tokens_, generated_tokens_);
}

}  // namespace keel::server
