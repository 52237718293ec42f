#pragma once

#include "scheduler/answer_parser.h"

namespace keel::engine {

/// Turns a request's tokens into its output, and watches for its stop texts.
class AnswerText {
 public:
  static Result<AnswerText> create(const Model& model, const GenerationRequest& request);

  /// Appends what can be shown. Sets `finish` if a stop text is complete.
  Status add(const Model& model, Token token, Generated& out);
  Status take_detour(Generated& out) { return parser_ ? parser_->take_detour(out) : Status(); }
  /// Appends what was held back.
  void finish(Generated& out);

  bool is_reasoning() const { return parser_ && parser_->is_reasoning(); }
  std::int32_t reasoning_count() const { return parser_ ? parser_->reasoning_count() : 0; }

 private:
  /// Where a text without a chat format is in the Harmony format: <|channel|>NAME<|message|>TEXT<|end|>.
  enum class Part : std::uint8_t { kText, kHeader, kReasoning };

  AnswerText() = default;
  /// Returns whether the piece frames a message.
  bool follow_channels(std::string_view piece, bool is_control);
  /// Holds back or cuts off what `out.text` has from this byte on.
  void apply_stops(std::size_t from, Generated& out);

  std::vector<std::string> stops_;
  bool show_special_ = false;
  std::optional<AnswerParser> parser_;
  text::Utf8Stream stream_;
  std::string held_;
  std::int32_t count_ = 0;
  Part part_ = Part::kText;
  std::string header_;
};

}  // namespace keel::engine
