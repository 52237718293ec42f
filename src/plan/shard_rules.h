#pragma once

#include <optional>
#include <span>
#include <vector>

#include "plan/apportion.h"
#include "plan/shard.h"

namespace keel::plan {

/// What the rules decide for a graph. It is the same for every rank.
///
/// A value is *split* on an axis if a window of it follows from windows of its operands. That starts at a
/// matmul, whose columns need only some rows of the weight. It ends at the next matmul, as a sum, or at an op
/// without a rule, as a gather. Every other value is computed whole by the ranks that need it.
class ShardRules {
 public:
  ShardRules(const Graph& graph, std::span<const double> shares);

  const std::optional<Collective>& collective(Value value) const { return collectives_[value.id]; }
  bool is_split(Value value) const { return splits_[value.id].has_value(); }
  /// Whether each rank has a term of the value, which is summed only after the op that uses it.
  bool is_partial(Value value) const { return is_partial_[value.id]; }

  /// The window that stands for all of a value.
  Window whole(Value value) const;
  /// The least that can be computed of a value, or held of a weight, that covers the wanted window.
  Window cover(Value value, Window wanted) const;
  /// What computing a window, as `cover` gives it, needs of one operand.
  Window operand_window(Value value, Window window, std::size_t operand) const;

 private:
  struct Split {
    int axis = 0;
    Grain grain;
    Value weight;  ///< Whose rows the axis counts, if any.
  };

  std::optional<Split> apply(Value value);
  std::optional<Split> matmul(Value value);
  void weighted_sum(Value value);
  std::optional<Split> gather_rows(Value value);
  std::optional<Split> elementwise(const Node& node);
  std::optional<Split> reshape(const Node& node) const;
  /// Nothing once the value is gathered.
  std::optional<Split> split_of(Value value) const;
  void gather(Value value);
  /// A weight's rows are divided once, so a tied embedding is held once.
  const std::vector<std::int64_t>& row_borders(Value weight);

  const Graph& graph_;
  Apportioner apportioner_;
  std::vector<std::optional<Split>> splits_;
  std::vector<std::optional<Collective>> collectives_;
  std::vector<int> uses_;
  std::vector<bool> is_partial_;
  std::map<std::int32_t, std::vector<std::int64_t>> row_borders_;
};

}  // namespace keel::plan
