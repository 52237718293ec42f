#pragma once

#include "keel/engine/generator.h"
#include "text/utf8.h"

namespace keel::engine {

/// Turns a request's tokens into its text.
class AnswerText {
 public:
  AnswerText(std::vector<std::string> stops, bool show_special)
      : stops_(std::move(stops)), show_special_(show_special) {}

  /// Appends what can be shown. Returns whether a stop text is complete.
  bool add(const Model& model, Token token, Generated& out);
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
  text::Utf8Stream stream_;
  std::string held_;
  Part part_ = Part::kText;
  std::string header_;
};

}  // namespace keel::engine
