#include "server/openai/completion.h"

#include <algorithm>

#include "base/errors.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "keel/base/version.h"

namespace keel::server {
namespace {

/// Spells a token that is only part of a character as OpenAI does, so that such tokens stay distinct.
std::string token_spelling(std::string_view bytes) {
  if (text::valid_utf8_prefix(bytes) == bytes.size()) return std::string(bytes);
  std::string escaped = "bytes:";
  for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
  return escaped;
}

}  // namespace

Completion::Completion(const ServedModel& model, const Call& call, Options options)
    : Writer(model, call, options.is_chat ? "chatcmpl-" : "cmpl-"),
      options_(std::move(options)),
      choices_(call.choices()),
      has_logprobs_(call.request.logprobs >= 0) {
  if (!options_.echoes.empty()) prompts_ = call.prompts;
}

void Completion::add_logprob(Choice& choice, ScoredToken token, bool is_scored) const {
  const std::size_t length = text::count_characters(served.model.piece(token.chosen.token));
  choice.logprobs.push_back(
      {std::move(token), std::exchange(choice.characters, choice.characters + length), is_scored});
}

void Completion::write(const Generated& generated) {
  Choice& choice = choices_[generated.request];
  const bool echoes = !options_.echoes.empty();
  if (echoes && is_first(generated)) {
    choice.text = options_.echoes[generated.request / copies];
    if (has_logprobs_) add_logprob(choice, {{prompts_[generated.request / copies].front()}}, false);
    for (const ScoredToken& token : generated.prompt_logprobs) add_logprob(choice, token);
  }
  choice.text += generated.text;
  choice.reasoning += generated.reasoning;
  for (const CallDelta& delta : generated.calls) {
    if (choice.calls.empty() || choice.calls.back().index != delta.index)
      choice.calls.push_back({delta.index, delta.id, delta.name});
    choice.calls.back().arguments += delta.arguments;
    choice.calls.back().is_complete = delta.is_complete;
    choice.has_call = choice.has_call || delta.is_complete;
  }
  if (has_logprobs_ && generated.token >= 0)
    choice.scores.push_back({{generated.token, generated.logprob}, generated.alternatives});
  // A client that scores a prompt counts its tokens from the end, so even an end token has an entry.
  if (has_logprobs_ && echoes && generated.token >= 0) add_logprob(choice, choice.scores.back());
  for (const std::int32_t token :
       has_logprobs_ && !echoes ? generated.text_tokens : std::vector<std::int32_t>())
    add_logprob(choice, std::move(choice.scores[token]));
  if (generated.finish != Finish::kNotYet)
    choice.finish = is_cut_off(generated.finish) ? "length" : choice.has_call ? "tool_calls" : "stop";
}

JsonValue Completion::chat_logprobs(const Choice& choice) const {
  const auto entry_of = [&](const Logprob& logprob) {
    const std::string_view bytes = served.model.piece(logprob.token, true);
    JsonValue entry = JsonValue::object();
    entry["token"] = token_spelling(bytes);
    entry["logprob"] = json_number(logprob.value);
    entry["bytes"] = std::vector<std::uint8_t>(bytes.begin(), bytes.end());
    return entry;
  };
  JsonValue logprobs = {{"content", JsonValue::array()}, {"refusal", nullptr}};
  for (const TokenLogprobs& step : choice.logprobs) {
    JsonValue entry = entry_of(step.token.chosen);
    JsonValue& top = entry["top_logprobs"] = JsonValue::array();
    for (const Logprob& other : step.token.alternatives) top.push_back(entry_of(other));
    logprobs["content"].push_back(std::move(entry));
  }
  return logprobs;
}

JsonValue Completion::text_logprobs(const Choice& choice) const {
  const auto name = [&](Token token) { return token_spelling(served.model.piece(token, true)); };
  JsonValue logprobs = JsonValue::object();
  for (const char* key : {"tokens", "token_logprobs", "top_logprobs", "text_offset"})
    logprobs[key] = JsonValue::array();
  for (const TokenLogprobs& step : choice.logprobs) {
    JsonValue top = JsonValue::object();
    for (const Logprob& other : step.token.alternatives) top[name(other.token)] = json_number(other.value);
    if (std::ranges::count(step.token.alternatives, step.token.chosen.token, &Logprob::token) == 0)
      top[name(step.token.chosen.token)] = json_number(step.token.chosen.value);
    logprobs["tokens"].push_back(name(step.token.chosen.token));
    logprobs["token_logprobs"].push_back(step.is_scored ? json_number(step.token.chosen.value) : JsonValue());
    logprobs["top_logprobs"].push_back(step.is_scored ? std::move(top) : JsonValue());
    logprobs["text_offset"].push_back(step.offset);
  }
  return logprobs;
}

JsonValue Completion::message_json(const Choice& choice) const {
  JsonValue calls = JsonValue::array();
  for (const CallDelta& call : choice.calls) {
    if (!streams && !call.is_complete) continue;
    JsonValue entry = streams ? JsonValue{{"index", call.index}} : JsonValue::object();
    if (!call.id.empty()) {
      entry["id"] = call.id;
      entry["type"] = "function";
      entry["function"]["name"] = call.name;
    }
    entry["function"]["arguments"] = call.arguments;
    calls.push_back(std::move(entry));
  }
  JsonValue message = JsonValue::object();
  if (!choice.has_started) message["role"] = "assistant";
  if (!choice.has_started || !choice.text.empty())
    message["content"] = !calls.empty() && trim(choice.text).empty() ? JsonValue() : JsonValue(choice.text);
  if (!choice.reasoning.empty()) message["reasoning_content"] = choice.reasoning;
  if (!calls.empty()) message["tool_calls"] = std::move(calls);
  return message;
}

JsonValue Completion::choice_json(std::size_t index, const Choice& choice) const {
  JsonValue json = {{"index", index}};
  if (options_.is_chat) {
    json[streams ? "delta" : "message"] = message_json(choice);
  } else {
    json["text"] = choice.text;
  }
  const bool shows_logprobs = has_logprobs_ && (!streams || !choice.logprobs.empty());
  json["logprobs"] = !shows_logprobs    ? JsonValue()
                     : options_.is_chat ? chat_logprobs(choice)
                                        : text_logprobs(choice);
  json["finish_reason"] = choice.finish.empty() ? JsonValue() : JsonValue(choice.finish);
  return json;
}

JsonValue Completion::usage_json() const {
  return {{"prompt_tokens", usage.prompt},
          {"completion_tokens", usage.generated},
          {"total_tokens", usage.prompt + usage.generated},
          {"prompt_tokens_details", {{"cached_tokens", usage.cached}}},
          {"completion_tokens_details", {{"reasoning_tokens", usage.reasoning}}}};
}

JsonValue Completion::response(JsonValue choices, bool has_usage, bool has_timings) const {
  const char* kind = !options_.is_chat ? "text_completion"
                     : streams         ? "chat.completion.chunk"
                                       : "chat.completion";
  JsonValue json = {{"id", id},
                    {"object", kind},
                    {"created", created},
                    {"model", served.name},
                    {"system_fingerprint", "keel-" KEEL_VERSION}};
  json["choices"] = std::move(choices);
  json["usage"] = has_usage ? usage_json() : JsonValue();
  if (has_timings) json["timings"] = timings();
  return json;
}

std::string Completion::take_events() {
  const auto emit_choice = [&](std::size_t index, const Choice& choice) {
    emit(response(JsonValue::array({choice_json(index, choice)}), false,
                  is_finished() && !choice.finish.empty()));
  };
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    Choice& choice = choices_[index];
    const std::string_view finish = std::exchange(choice.finish, {});
    const bool has_output = !choice.text.empty() || !choice.reasoning.empty() || !choice.calls.empty() ||
                            !choice.logprobs.empty();
    if (has_output || (options_.is_chat && !finish.empty() && !choice.has_started)) {
      emit_choice(index, choice);
      choice.has_started = true;
      choice.text.clear();
      choice.reasoning.clear();
      choice.calls.clear();
      choice.logprobs.clear();
    }
    // Some clients read nothing else from the chunk that has the reason.
    if (!finish.empty()) emit_choice(index, {.finish = finish, .has_started = true});
  }
  if (is_finished() && options_.streams_usage) emit(response(JsonValue::array(), true, true));
  return Writer::take_events() + (is_finished() ? "data: [DONE]\n\n" : "");
}

JsonValue Completion::whole() const {
  JsonValue choices = JsonValue::array();
  for (const Choice& choice : choices_) choices.push_back(choice_json(choices.size(), choice));
  return response(std::move(choices), true, true);
}

}  // namespace keel::server
