#pragma once

#include <vector>

#include "scheduler/speculation/drafter.h"

namespace keel::engine {

/// Finds the longest earlier occurrence of a request's last tokens, in its prompt or its answer, and guesses
/// what followed there. The longer the match, the higher the confidence.
///
/// It scans all tokens in each step. That takes far less than the model's attention over them, and needs no
/// index.
class NgramDrafter final : public Drafter {
 public:
  explicit NgramDrafter(std::int32_t sequences) : cursors_(static_cast<std::size_t>(sequences)) {}

  float expected_chance(std::size_t level) const override;
  Result<bool> extend(std::span<Draft* const> drafts) override;
  void release(const Request& request) override { cursors_[request.sequence] = 0; }

 private:
  /// For each sequence, where it last copied from. After a small edit, a copy goes on near there.
  std::vector<std::int64_t> cursors_;
};

}  // namespace keel::engine
