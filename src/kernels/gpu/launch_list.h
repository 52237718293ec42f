#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "kernels/gpu/launch.h"

// Turns a graph into launches of the kernels in this folder. It knows no GPU interface.

namespace keel::gpu {

struct Limits {
  std::size_t allocation_bytes = 0;  ///< Of one buffer.
  std::size_t local_bytes = 0;
  U32 compute_units = 1;
  bool knows_last_group = false;  ///< Whether the prelude defines IS_LAST_TO_ARRIVE.
};

/// The local memory without which no model runs.
inline constexpr std::size_t kLeastLocalBytes = sizeof(float) * kSumParts * kPanelRows;

/// Where in its buffer a parameter or an output is.
struct Binding {
  std::size_t offset = 0;            ///< In canonical bytes.
  std::optional<TensorType> panels;  ///< The matrix that the buffer holds, if that is in panels.
};

struct LaunchList {
  std::vector<Launch> launches;
  std::size_t workspace_bytes = 0;
  std::vector<bool> runs;  ///< For each node. The launches are of use only if all are true.
};

class LaunchListBuilder;
/// Adds the launches of one computation, and of any that it fuses with that one; or declines it.
using Lowering = std::function<void(LaunchListBuilder&, const Node&)>;

/// There is a binding for each parameter, and then for each output.
Result<LaunchList> make_launch_list(const Graph& graph, std::span<const Binding> bindings,
                                    const Limits& limits, const Lowering& lowering);
/// Those of tensors that were allocated for this graph.
std::vector<Binding> planned_bindings(const Graph& graph);

/// The failure of a run that has reported a fault.
Status status_of(const Fault& fault);

}  // namespace keel::gpu
