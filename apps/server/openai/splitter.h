#pragma once

#include "keel/engine/generator.h"
#include "server/openai/tools.h"

namespace keel::server {

struct AnswerParts {
  std::string content;
  std::string reasoning;
  std::vector<ToolCall> calls;
};

/// Sorts the text of one answer into its parts, as it comes. Calls come whole, at its end.
class Splitter {
 public:
  /// The toolbox may be null, and must outlive this.
  Splitter(const Toolbox* toolbox, Thinking thinking);

  /// Appends what has become certain.
  void add(const Generated& generated, AnswerParts& out);

 private:
  enum class Part : std::uint8_t { kBeforeThinking, kThinking, kBeforeContent, kContent, kCalls };

  /// Returns whether the part has changed.
  bool advance(AnswerParts& out);
  /// Moves text to `out`, up to the first marker or to what may be the start of one. Returns that marker.
  std::string_view pass_until(std::span<const std::string_view> markers, std::string& out);

  const Toolbox* toolbox_;
  Part part_;
  bool has_thought_ = false;
  std::string held_;
};

}  // namespace keel::server
