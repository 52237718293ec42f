#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/apportion.h"
#include "plan/shard.h"

namespace keel::plan {

/// Decides which values of a graph are split and where collectives go, by each op's sharding class in the
/// table of ops. The outcome is the same for every rank.
///
/// A value is *split* on an axis if a window of it follows from windows of its operands. That starts at a
/// matmul, whose columns need only some rows of the weight. It ends at the next matmul, as a sum, or at an op
/// without a rule, as a gather. Every other value is computed whole by the ranks that need it.
///
/// Two rules save exchanges. A narrow matmul whose result would only be gathered, such as a router, is
/// computed whole by every rank. And two sums that are added, such as those of routed and shared experts,
/// become one.
class ShardRules {
 public:
  ShardRules(const Graph& graph, std::span<const double> shares);

  const std::optional<Collective>& collective(Value value) const { return collectives_[value.id]; }
  bool is_split(Value value) const { return splits_[value.id].has_value(); }
  /// Set if each rank has a term of the value, which is summed only after the op that uses it. This is the
  /// sum that was put off.
  const std::optional<Collective>& deferred_sum(Value value) const { return deferred_sums_[value.id]; }
  /// Whether the value adds two such terms, each of which has windows of its own.
  bool joins_sums(Value value) const {
    return graph_[value].op == Op::kAdd && deferred_sum(graph_[value].inputs[0]);
  }

  /// The window that stands for all of a value.
  Window whole(Value value) const;
  /// The smallest window that holds the wanted one, and that a rank can compute or, of a weight, hold.
  Window cover(Value value, Window wanted) const;
  /// The window of one operand that is needed to compute a window that `cover` has returned.
  Window operand_window(Value value, Window window, std::size_t operand) const;

 private:
  struct Split {
    int axis = 0;
    Grain grain;
    Value weight;  ///< The weight whose rows the axis counts, if there is one.
    Value matmul;  ///< Where the split began.
  };

  void apply_all();
  std::optional<Split> apply(Value value);
  std::optional<Split> matmul(Value value);
  bool can_defer_sum(Value value) const;
  void expert_sum(Value value);
  bool join_sums(Value value);
  std::optional<Split> lookup(Value value);
  std::optional<Split> elementwise(const Node& node);
  std::optional<Split> heads(const Node& node) const;
  std::optional<Split> view(const Node& node) const;
  std::optional<Split> reshape(const Node& node) const;
  Window view_operand_window(const Node& node, Window window) const;
  /// Returns nothing if the value is not split, or has been gathered.
  std::optional<Split> split_of(Value value) const;
  void gather(Value value);
  /// A weight's rows are divided once, so a tied embedding is held once.
  const std::vector<std::int64_t>& row_borders(Value weight);

  const Graph& graph_;
  Apportioner apportioner_;
  std::vector<std::optional<Split>> splits_;
  std::vector<std::optional<Collective>> collectives_;
  std::vector<int> uses_;
  std::vector<std::optional<Collective>> deferred_sums_;
  std::vector<bool> is_replicated_;  ///< Of the matmuls.
  std::map<std::int32_t, std::vector<std::int64_t>> row_borders_;
};

}  // namespace keel::plan
