#pragma once

#include "base/json.h"
#include "server/openai/call.h"

namespace keel::server {

/// Writes the answer to a call in OpenAI's JSON, in chunks or as a whole.
class Completion {
 public:
  /// The offer must outlive it.
  Completion(const ServedModel& served, Call call);
  Completion(const Completion&) = delete;
  Completion& operator=(const Completion&) = delete;

  /// `generated.request` is the index of a choice.
  void add(const Generated& generated);
  bool is_finished() const { return unfinished_ == 0; }

  /// The server-sent events for what was added since the last call.
  std::string take_events();
  std::string whole() const;
  /// For a log, without any text.
  std::string summary() const;

 private:
  struct TokenLogprobs {
    Logprob chosen;
    std::vector<Logprob> alternatives;
    std::size_t offset;  ///< In characters of the text.
  };
  struct Choice {
    Splitter splitter;
    AnswerParts parts;  ///< The parts and the logprobs hold only what has not been sent yet.
    std::vector<TokenLogprobs> logprobs;
    std::size_t characters = 0;
    std::string_view finish;
    bool has_started = false;
  };

  /// The object around the choices, which is the same for a chunk and for a whole answer.
  JsonValue response(JsonValue choices, JsonValue usage) const;
  JsonValue choice_json(std::size_t index, const Choice& choice) const;
  JsonValue message_json(const Choice& choice) const;
  JsonValue chat_logprobs(const Choice& choice) const;
  JsonValue text_logprobs(const Choice& choice) const;
  JsonValue usage() const;

  const ServedModel& served_;
  Call call_;
  std::string id_;
  std::int64_t created_;
  std::vector<Choice> choices_;
  std::size_t unfinished_;
  std::size_t prompt_tokens_ = 0;
  std::size_t cached_tokens_ = 0;
  std::size_t generated_tokens_ = 0;
};

}  // namespace keel::server
