#include "exec/executor.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::exec {

Result<Executor> Executor::create(std::span<const Graph> graphs, const Device& device,
                                  const TensorStore& weights, const TensorStore& state) {
  std::vector<plan::ArenaLayout> layouts;
  std::size_t arena_bytes = 0;
  for (const Graph& graph : graphs) {
    KEEL_ASSIGN(layouts.emplace_back(), plan::lay_out_arena(graph, device));
    arena_bytes = std::max(arena_bytes, layouts.back().bytes);
  }
  KEEL_ASSIGN(const Tensor arena, device.allocate_workspace(arena_bytes));
  std::vector<Compiled> compiled(graphs.size());
  for (std::size_t i = 0; i < graphs.size(); ++i) {
    KEEL_ASSIGN(compiled[i], compile(graphs[i], device, weights, state, arena, layouts[i]));
  }
  KEEL_ASSIGN(Queue queue, device.make_queue(QueueStart::kOnWait));
  return Executor(std::move(queue), std::move(compiled));
}

Result<Executor::Compiled> Executor::compile(const Graph& graph, const Device& device,
                                             const TensorStore& weights, const TensorStore& state,
                                             const Tensor& arena, const plan::ArenaLayout& layout) {
  Compiled compiled;
  std::vector<Tensor> parameters;
  for (const Value parameter : graph.parameters()) {
    const Node& node = graph[parameter];
    if (node.op == Op::kInput) {
      KEEL_ASSIGN(parameters.emplace_back(), arena.view(node.type, layout.inputs[compiled.inputs.size()]));
      compiled.inputs.push_back({parameters.back(), node.extent});
      continue;
    }
    const TensorStore& store = node.op == Op::kWeight ? weights : state;
    const auto found = store.find(node.name);
    if (found == store.end())
      return error(StatusCode::kNotFound, "there is no {} {}", to_string(node.op), node.name);
    parameters.push_back(found->second);
  }
  std::vector<Tensor> outputs;
  for (const Value output : graph.outputs()) {
    KEEL_ASSIGN(outputs.emplace_back(),
                arena.view(graph[output].type, layout.outputs[compiled.outputs.size()]));
    compiled.outputs.push_back({outputs.back(), graph[output].extent});
  }
  KEEL_ASSIGN(compiled.program, device.compile(graph, parameters, outputs));

  // Tensors that were laid out for other uses may need more than was planned.
  const std::size_t planned = layout.bytes - layout.workspace;
  const TensorType words{DType::kI32, {static_cast<std::int64_t>(planned / sizeof(std::int32_t))}};
  const std::size_t needed = compiled.program.workspace_bytes();
  KEEL_ASSIGN(compiled.workspace,
              needed <= planned ? arena.view(words, layout.workspace) : device.allocate_workspace(needed));
  return compiled;
}

Result<HostBuffer> Executor::Port::live_part(const HostBuffer& buffer,
                                             std::span<const std::int64_t> live) const {
  std::size_t bytes = tensor.bytes();
  // The queue refuses live sizes that make no sense.
  if (const auto id = static_cast<std::size_t>(extent.id); extent && id < live.size()) {
    const std::int64_t capacity = tensor.type().shape[0];
    bytes = bytes / static_cast<std::size_t>(capacity) *
            static_cast<std::size_t>(std::clamp<std::int64_t>(live[id], 0, capacity));
  }
  if (buffer.size() >= bytes) return buffer.slice(0, bytes);
  return error(StatusCode::kInvalidArgument, "a buffer of {} bytes is too small for {} live ones",
               buffer.size(), bytes);
}

Status Executor::submit(const Compiled& compiled, std::span<const std::int64_t> live,
                        std::span<const HostBuffer> inputs, std::span<const HostBuffer> outputs) {
  if (inputs.size() != compiled.inputs.size() || outputs.size() != compiled.outputs.size()) {
    return error(StatusCode::kInvalidArgument, "the graph has {} inputs and {} outputs, not {} and {}",
                 compiled.inputs.size(), compiled.outputs.size(), inputs.size(), outputs.size());
  }
  for (std::size_t i = 0; i < inputs.size(); ++i) {
    KEEL_ASSIGN(HostBuffer part, compiled.inputs[i].live_part(inputs[i], live));
    queue_.write(compiled.inputs[i].tensor, 0, std::move(part));
  }
  queue_.run(compiled.program, compiled.workspace, live);
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    KEEL_ASSIGN(HostBuffer part, compiled.outputs[i].live_part(outputs[i], live));
    queue_.read(compiled.outputs[i].tensor, 0, std::move(part));
  }
  return {};
}

Status Executor::run(std::size_t index, std::span<const std::int64_t> live,
                     std::span<const HostBuffer> inputs, std::span<const HostBuffer> outputs) {
  if (index >= compiled_.size()) return error(StatusCode::kInvalidArgument, "there is no graph {}", index);
  if (needs_reset_) KEEL_TRY(queue_.reset());
  const Status submitted = submit(compiled_[index], live, inputs, outputs);
  const Status finished = queue_.finish();
  needs_reset_ = !finished.ok();
  return submitted.ok() ? finished : submitted;
}

}  // namespace keel::exec
