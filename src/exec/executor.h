#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "exec/tensor_store.h"
#include "keel/device/device.h"
#include "plan/plan.h"

namespace keel::exec {

/// Compiles graphs once and replays them, one at a time. The graphs share weights, state and one
/// arena, so several capacities of one model cost no more memory than the largest.
class Executor {
 public:
  /// Allocates the arena and compiles every graph.
  static Result<Executor> create(std::span<const Graph> graphs, const Device& device,
                                 const TensorStore& weights, const TensorStore& state);

  /// Runs graph number `index`. Waits, and allocates nothing once warm.
  ///
  /// `inputs` has one buffer per kInput parameter and `outputs` one writable buffer per output, in
  /// the graph's order. Each must hold at least the live rows, and only those are moved. After a
  /// failure the executor still works, but state may be partly updated.
  Status run(std::size_t index, std::span<const std::int64_t> live, std::span<const HostBuffer> inputs,
             std::span<const HostBuffer> outputs);

 private:
  /// An input or an output.
  struct Port {
    Tensor tensor;
    Extent extent;

    /// The part of a host buffer that holds the live rows.
    Result<HostBuffer> live_part(const HostBuffer& buffer, std::span<const std::int64_t> live) const;
  };
  struct Compiled {
    Program program;
    Tensor workspace;
    std::vector<Port> inputs;
    std::vector<Port> outputs;
  };

  static Result<Compiled> compile(const Graph& graph, const Device& device, const TensorStore& weights,
                                  const TensorStore& state, const Tensor& arena,
                                  const plan::ArenaLayout& layout);
  Status submit(const Compiled& compiled, std::span<const std::int64_t> live,
                std::span<const HostBuffer> inputs, std::span<const HostBuffer> outputs);

  Executor(Queue queue, std::vector<Compiled> compiled)
      : queue_(std::move(queue)), compiled_(std::move(compiled)) {}

  Queue queue_;
  std::vector<Compiled> compiled_;
  bool needs_reset_ = false;
};

}  // namespace keel::exec
