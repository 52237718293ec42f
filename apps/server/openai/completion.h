#pragma once

#include "server/writer.h"

namespace keel::server {

/// Writes a completion of a chat or of a text.
class Completion final : public Writer {
 public:
  struct Options {
    bool is_chat = false;
    bool streams_usage = false;
    std::vector<std::string> echoes;  ///< The text of each prompt, if the answers start with it.
  };

  Completion(const ServedModel& model, const Call& call, Options options);

  std::string take_events() override;
  JsonValue whole() const override;

 private:
  struct TokenLogprobs {
    ScoredToken token;
    std::size_t offset;  ///< In characters of the text.
    bool is_scored;      ///< The first token of a prompt is not.
  };
  struct Choice {
    // These four hold only what has not been sent yet.
    std::string text;
    std::string reasoning;
    std::vector<CallDelta> calls;
    std::vector<TokenLogprobs> logprobs;

    std::vector<ScoredToken> scores;  ///< Of every generated token, as it may yet turn out to be content.
    std::size_t characters = 0;
    std::string_view finish;
    bool has_started = false;
    bool has_call = false;
  };

  void write(const Generated& generated) override;
  void add_logprob(Choice& choice, ScoredToken token, bool is_scored = true) const;
  /// The object around the choices, which is the same for a chunk and for a whole answer.
  JsonValue response(JsonValue choices, bool has_usage, bool has_timings) const;
  JsonValue choice_json(std::size_t index, const Choice& choice) const;
  JsonValue message_json(const Choice& choice) const;
  JsonValue chat_logprobs(const Choice& choice) const;
  JsonValue text_logprobs(const Choice& choice) const;
  JsonValue usage_json() const;

  Options options_;
  std::vector<Choice> choices_;
  bool has_logprobs_;
  std::vector<std::vector<Token>> prompts_;  ///< Only for an echo.
};

}  // namespace keel::server
