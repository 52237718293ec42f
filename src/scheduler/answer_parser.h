#pragma once

#include "base/utf8.h"
#include "grammar/transducer.h"
#include "keel/engine/generator.h"

namespace keel::engine {

/// Divides the tokens of an answer into reasoning, content and calls, by the labels of its grammar.
class AnswerParser {
 public:
  static Result<AnswerParser> create(const Model& model, const Grammar& grammar);

  /// Each of these appends what has become certain. The content goes to `text`.
  Status add(const Model& model, Token token, Generated& out);
  Status take_detour(Generated& out);
  void finish(Generated& out);

  /// Whether the next token would be reasoning.
  bool is_reasoning() const { return transducer_.expects(grammar::Label::kReasoning); }
  std::int32_t reasoning_count() const { return reasoning_count_; }

 private:
  AnswerParser(const Grammar& grammar, std::vector<Token> markers);

  Result<bool> push(std::string_view bytes, bool is_hidden);
  void deliver(Generated& out);
  void deliver_bytes(const grammar::Transducer::Output& run, Generated& out);
  void deliver_call(std::string_view name, std::string_view arguments, bool is_complete, Generated& out);

  Grammar grammar_;
  std::vector<Token> markers_;
  grammar::Transducer transducer_;
  /// A model that writes freely has left its format. All the rest is content.
  bool is_lost_ = false;
  std::vector<grammar::Transducer::Output> outputs_;

  std::string bytes_;
  std::vector<bool> is_hidden_;          ///< Whether each byte is part of a control token.
  std::vector<std::size_t> token_ends_;  ///< In `bytes_`.
  std::int32_t next_text_token_ = 0;
  std::int32_t next_reasoning_token_ = 0;
  std::int32_t reasoning_count_ = 0;
  text::Utf8Stream reasoning_;
  text::Utf8Stream content_;
  text::Utf8Stream arguments_;

  std::int32_t calls_ = 0;  ///< That are complete.
  bool has_name_ = false;
  std::string early_arguments_;  ///< Some models write them before the name.
};

}  // namespace keel::engine
