#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "kernels/gpu/launch_list.h"
#include "plan/liveness.h"

namespace keel::gpu {

/// Gives operands their buffers, and lays out the workspace by liveness. A lowering calls it back.
class LaunchListBuilder {
 public:
  LaunchListBuilder(const Graph& graph, std::span<const Binding> bindings, const Limits& limits);
  Result<LaunchList> build(const Lowering& lowering) &&;

  const Graph& graph() const { return graph_; }
  const Limits& limits() const { return limits_; }
  /// The node that is being lowered.
  Value current() const { return {static_cast<std::int32_t>(current_)}; }
  /// Whether the kernels can address all operands and results of an op. If not, it is declined without being
  /// lowered.
  bool can_address(Value op) const;
  /// How often a root is used, through any view, and as an output.
  int uses(Value root) const { return uses_[root.id]; }
  /// The current node's launches also do the work of all nodes up to this one.
  void fuse_through(Value last) { last_fused_ = last; }

  /// The value in canonical bytes. If its storage is in panels, a launch first copies it out.
  Operand operand(Value value);
  /// Like `operand`, for the node that is being lowered or one fused with it. Panels are updated after its
  /// launches.
  Operand result(Value value);
  Operand result() { return result(current()); }
  /// The value as it is stored, if it is a run of rows of a matrix in panels.
  std::optional<Operand> stored_panels(Value value) const;

  /// Contiguous workspace, which lives from the first launch that uses it to the last.
  Operand temporary(const TensorType& type, Extent extent = {});
  Operand temporary_panels(const TensorType& matrix);

  /// A temporary that many nodes need, such as a table that is derived from an input. Only the first call
  /// with a key calls `make`.
  Operand once(const std::string& key, const std::function<Operand()>& make);

  void add(Launch launch);
  /// The node that is being lowered does not run.
  void decline() { launch_list_.runs[current_] = false; }

 private:
  int allocate(std::size_t bytes);
  bool is_temporary(int buffer) const { return buffer >= std::ssize(bindings_); }
  std::size_t temporary_index(int buffer) const {
    return static_cast<std::size_t>(buffer) - bindings_.size();
  }
  const Binding* binding_of(Value root) const;
  bool within_limits(const Node& node) const;
  void move_panels(Value root, int copy, bool back);

  const Graph& graph_;
  std::span<const Binding> bindings_;
  Limits limits_;
  LaunchList launch_list_;
  std::vector<int> buffers_;  ///< By node: first the bindings' numbers, then the temporaries'.
  std::vector<plan::Lifetime> lifetimes_;
  std::vector<std::size_t> node_of_launch_;
  std::vector<int> uses_;
  std::map<std::string, Operand> made_once_;
  std::size_t current_ = 0;
  Value last_fused_;
  std::vector<std::pair<Value, int>> written_copies_;  ///< Of roots in panels, by the current node.
};

}  // namespace keel::gpu
