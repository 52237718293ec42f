#pragma once

#include <set>
#include <vector>

#include "plan/shard_rules.h"

namespace keel::plan {

/// Works out what one rank computes and holds: its part of each collective, and everything that this depends
/// on. The windows of different ranks may overlap, so any borders give the right result. That is how several
/// ranks come to hold the same KV head.
class ShardNeeds {
 public:
  ShardNeeds(const Graph& graph, const ShardRules& rules, std::size_t rank);

  /// The windows to compute, or to hold. For a sum or a lookup, the rank's window of the collective.
  const std::set<Window>& windows(Value value) const { return windows_[value.id]; }
  /// Whether the rank goes on to use the result of the value's collective.
  bool uses_result(Value value) const { return uses_result_[value.id]; }
  /// The window of an operand that is needed to compute one of the value's `windows`.
  Window operand_window(Value value, Window window, std::size_t operand) const;

 private:
  void walk_back();
  void unite_results(Value op);
  void want(Value value, Window window);
  void widen_state(Value state, Window window);

  const Graph& graph_;
  const ShardRules& rules_;
  std::size_t rank_;
  std::vector<std::set<Window>> windows_;
  std::vector<bool> uses_result_;
  bool state_grew_ = false;
};

}  // namespace keel::plan
