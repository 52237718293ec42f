#include "server/openai/completion.h"

#include <algorithm>
#include <ctime>
#include <random>

#include "base/errors.h"
#include "base/strings.h"
#include "base/utf8.h"
#include "keel/base/version.h"

namespace keel::server {
namespace {

std::string unique_id(std::string_view prefix) {
  std::random_device random;
  return fmt::format("{}{:08x}{:08x}{:08x}", prefix, random(), random(), random());
}

/// The items as `write` makes them, with commas.
template <class Items, class Write>
std::string listed(const Items& items, Write write) {
  std::string text;
  for (const auto& item : items) text.append(text.empty() ? "" : ",").append(write(item));
  return text;
}

/// A part of a character is written as OpenAI does, so that such tokens stay apart.
std::string token_json(std::string_view bytes) {
  if (text::valid_utf8_prefix(bytes) == bytes.size()) return json_string(bytes);
  std::string escaped = "bytes:";
  for (const unsigned char byte : bytes) escaped += fmt::format("\\x{:02x}", byte);
  return json_string(escaped);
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
    choice.scores.push_back(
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

std::string Completion::chat_scores(const Choice& choice) const {
  const auto members = [&](const Logprob& logprob) {
    const std::string_view bytes = served_.model.piece(logprob.token, true);
    return fmt::format(R"("token":{},"logprob":{},"bytes":[{}])", token_json(bytes), logprob.value,
                       listed(bytes, [](unsigned char byte) { return std::to_string(byte); }));
  };
  return fmt::format(R"({{"content":[{}],"refusal":null}})", listed(choice.scores, [&](const Scored& scored) {
                       return fmt::format(R"({{{},"top_logprobs":[{}]}})", members(scored.chosen),
                                          listed(scored.alternatives, [&](const Logprob& other) {
                                            return "{" + members(other) + "}";
                                          }));
                     }));
}

std::string Completion::text_scores(const Choice& choice) const {
  const auto name = [&](Token token) { return token_json(served_.model.piece(token, true)); };
  const auto alternatives = [&](const Scored& scored) {
    std::vector<Logprob> all = scored.alternatives;
    if (std::ranges::count(all, scored.chosen.token, &Logprob::token) == 0) all.push_back(scored.chosen);
    return "{" +
           listed(
               all,
               [&](const Logprob& other) { return fmt::format("{}:{}", name(other.token), other.value); }) +
           "}";
  };
  return fmt::format(
      R"({{"tokens":[{}],"token_logprobs":[{}],"top_logprobs":[{}],"text_offset":[{}]}})",
      listed(choice.scores, [&](const Scored& scored) { return name(scored.chosen.token); }),
      listed(choice.scores, [](const Scored& scored) { return fmt::format("{}", scored.chosen.value); }),
      listed(choice.scores, alternatives),
      listed(choice.scores, [](const Scored& scored) { return std::to_string(scored.offset); }));
}

std::string Completion::message_json(const Choice& choice) const {
  const auto& [content, reasoning, calls] = choice.parts;
  std::vector<std::string> members;
  if (!choice.has_started) members.emplace_back(R"("role":"assistant")");
  if (!choice.has_started || !content.empty())
    members.push_back(R"("content":)" +
                      (!calls.empty() && trim(content).empty() ? "null" : json_string(content)));
  if (!reasoning.empty()) members.push_back(R"("reasoning_content":)" + json_string(reasoning));
  const auto call_json = [&, first = calls.data()](const ToolCall& call) {
    return fmt::format(R"({{{}"id":"{}","type":"function","function":{{"name":{},"arguments":{}}}}})",
                       call_.streams ? fmt::format(R"("index":{},)", &call - first) : "", call.id,
                       json_string(call.name), json_string(call.arguments));
  };
  if (!calls.empty()) members.push_back(R"("tool_calls":[)" + listed(calls, call_json) + "]");
  return "{" + join(members, ",") + "}";
}

std::string Completion::choice_json(std::size_t index, const Choice& choice) const {
  const bool has_scores = call_.request.logprobs >= 0 && (!call_.streams || !choice.scores.empty());
  return fmt::format(R"({{"index":{},"{}":{},"logprobs":{},"finish_reason":{}}})", index,
                     !call_.is_chat  ? "text"
                     : call_.streams ? "delta"
                                     : "message",
                     call_.is_chat ? message_json(choice) : json_string(choice.parts.content),
                     !has_scores     ? "null"
                     : call_.is_chat ? chat_scores(choice)
                                     : text_scores(choice),
                     choice.finish.empty() ? "null" : json_string(choice.finish));
}

std::string Completion::usage() const {
  return fmt::format(
      R"({{"prompt_tokens":{},"completion_tokens":{},"total_tokens":{},"prompt_tokens_details":{{"cached_tokens":{}}}}})",
      prompt_tokens_, generated_tokens_, prompt_tokens_ + generated_tokens_, cached_tokens_);
}

std::string Completion::object(std::string_view choices, std::string_view usage) const {
  return fmt::format(
      R"({{"id":"{}","object":"{}","created":{},"model":{},"system_fingerprint":"keel-{}","choices":[{}],"usage":{}}})",
      id_,
      !call_.is_chat  ? "text_completion"
      : call_.streams ? "chat.completion.chunk"
                      : "chat.completion",
      created_, json_string(served_.name), KEEL_VERSION, choices, usage);
}

std::string Completion::take_events() {
  std::string events;
  const auto emit = [&](std::string_view data) { events.append("data: ").append(data).append("\n\n"); };
  for (std::size_t index = 0; index < choices_.size(); ++index) {
    Choice& choice = choices_[index];
    const AnswerParts& parts = choice.parts;
    const std::string_view finish = std::exchange(choice.finish, {});
    const bool has_news =
        !parts.content.empty() || !parts.reasoning.empty() || !parts.calls.empty() || !choice.scores.empty();
    if (has_news || (call_.is_chat && !finish.empty() && !choice.has_started)) {
      emit(object(choice_json(index, choice), "null"));
      choice.has_started = true;
      choice.parts = {};
      choice.scores.clear();
    }
    // Some clients read nothing else from the chunk that has the reason.
    if (!finish.empty()) emit(object(choice_json(index, {choice.splitter, {}, {}, 0, finish, true}), "null"));
  }
  if (is_finished() && call_.streams_usage) emit(object("", usage()));
  if (is_finished()) emit("[DONE]");
  return events;
}

std::string Completion::whole() const {
  return object(
      listed(choices_, [&](const Choice& choice) { return choice_json(&choice - choices_.data(), choice); }),
      usage());
}

std::string Completion::summary() const {
  return fmt::format("{}: {} tokens of prompt, {} of them cached, and {} generated", id_, prompt_tokens_,
                     cached_tokens_, generated_tokens_);
}

}  // namespace keel::server
