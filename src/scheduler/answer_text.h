#pragma once

#include "base/utf8.h"
#include "keel/engine/generator.h"

namespace keel::engine {

/// Turns a request's tokens into its text.
class AnswerText {
 public:
  explicit AnswerText(const GenerationRequest& request)
      : stops_(request.stop),
        show_special_(request.show_special),
        has_grammar_(request.grammar.has_value()) {}

  /// Appends what can be shown. Returns whether a stop text is complete.
  bool add(const Model& model, Token token, Generated& out, bool may_stop = true);
  /// Appends what was held back.
  void finish(Generated& out);

 private:
  /// The Harmony format: <|channel|>NAME<|message|>TEXT<|end|>.
  enum class Part : std::uint8_t { kText, kHeader, kReasoning };

  /// Returns whether the piece frames a message.
  bool follow_channels(std::string_view piece, bool is_control);
  bool add_text(std::string_view text, Generated& out);

  std::vector<std::string> stops_;
  bool show_special_;
  bool has_grammar_;  ///< A control token that a grammar allows is a part of its text.
  text::Utf8Stream stream_;
  std::string held_;
  Part part_ = Part::kText;
  std::string header_;
};

}  // namespace keel::engine
