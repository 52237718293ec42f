#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "keel/base/status.h"

namespace keel::text {

/// Cuts text with a pre-tokenizer's patterns. Immutable.
class WordSplitter {
 public:
  using Visitor = std::function<Status(std::string_view word)>;

  static Result<WordSplitter> create(std::span<const std::string_view> patterns);

  /// Visits the matches and the gaps between them, in order. The text must be valid UTF-8.
  Status split(std::string_view text, const Visitor& visit) const;

 private:
  struct Pattern;
  class Run;

  std::vector<std::shared_ptr<const Pattern>> patterns_;
};

}  // namespace keel::text
