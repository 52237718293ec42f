#pragma once

#include <random>

#include "base/json.h"
#include "chat/markup.h"
#include "keel/engine/chat.h"
#include "scheduler/task.h"
#include "support/engine_helpers.h"

namespace keel::test {

/// A scripted model. It has a token for each byte and for some markers, and wants to write given tokens.
class Reciter {
 public:
  struct Outcome {
    ChatMessage message;
    std::vector<Generated> outputs;
    bool was_steered = false;  ///< Whether the grammar forbade a token of the script.
  };

  /// Markers that start with "<|" or "[" are control tokens. `pieces` are ordinary tokens.
  explicit Reciter(const std::vector<std::string>& markers = {}, const std::vector<std::string>& pieces = {})
      : model(make_model(markers, pieces)), index_(model) {}

  std::vector<Token> tokens_of(std::string_view text) const {
    return must(model.tokenize(text, {.add_special = false}));
  }
  /// One token for each byte, even of a marker.
  static std::vector<Token> letters_of(std::string_view text) {
    std::vector<Token> tokens;
    for (const unsigned char byte : text) tokens.push_back(byte);
    return tokens;
  }

  /// After the script it wants to end. Its second choice is the next token of the script that is allowed, and
  /// its third is to close a bracket.
  Outcome recite(const ChatRequest& chat, std::vector<Token> script,
                 GenerationRequest settings = {.max_tokens = 3000}) const {
    settings.sampling.temperature = 0;
    const GenerationRequest request = must(prepare_chat(model, chat, settings));
    engine::Task task = must(engine::Task::create(model, request, &index_));
    script.push_back(model.info().end_tokens.front());
    Outcome outcome;
    ChatAnswer answer;
    for (std::size_t next = 0; outcome.outputs.empty() || outcome.outputs.back().finish == Finish::kNotYet;) {
      std::vector<float> logits(static_cast<std::size_t>(model.info().vocab_size));
      logits['"'] = logits['}'] = logits[']'] = 1;
      logits[script[next]] = 10;
      task.take_logits(model, task.first_needed(), logits);
      const Generated& output = outcome.outputs.emplace_back(task.advance(model, true, INT32_MAX));
      must(answer.add(output));
      outcome.was_steered = outcome.was_steered || output.token != script[next];
      if (output.token == script[next]) ++next;
    }
    outcome.message = answer.message;
    return outcome;
  }
  Outcome recite(const ChatRequest& chat, std::string_view text) const {
    return recite(chat, tokens_of(text));
  }

  const TempDir folder;
  const Model model;

 private:
  Model make_model(const std::vector<std::string>& markers, const std::vector<std::string>& pieces) const {
    constexpr std::int32_t kControl = 3;
    constexpr std::int32_t kUserDefined = 4;
    constexpr std::size_t kFirst = 300;
    ModelDraft draft = generate_model(
        {.layers = 1, .vocab_size = static_cast<std::int64_t>(kFirst + markers.size() + pieces.size() + 2)});
    const auto known = must(draft.metadata.strings("tokenizer.ggml.tokens"));
    std::vector<std::string> tokens(known.begin(), known.end());
    std::vector<std::int32_t> types(tokens.size(), 1);
    types.back() = types[types.size() - 2] = kControl;
    std::size_t next = kFirst;
    for (const std::vector<std::string>* added : {&markers, &pieces}) {
      for (const std::string& text : *added) {
        types[next] =
            added == &markers && (text.starts_with("<|") || text.starts_with('[')) ? kControl : kUserDefined;
        tokens[next++] = text;
      }
    }
    draft.metadata.set("tokenizer.ggml.tokens", tokens);
    draft.metadata.set("tokenizer.ggml.token_type", types);
    draft.metadata.set("tokenizer.ggml.merges", std::vector<std::string>());
    return open_on(draft.write(folder / "model.gguf"), "reference");
  }

  engine::TokenIndex index_;
};

}  // namespace keel::test
