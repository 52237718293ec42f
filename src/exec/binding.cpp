#include "exec/binding.h"

#include <algorithm>

#include "base/errors.h"

namespace keel::exec {
namespace {

Result<Program> compile(const plan::Part& part, const Device& device, std::size_t position,
                        std::span<const Tensor> arena, const TensorStore& weights, const TensorStore& state) {
  const Graph& graph = part.graph;
  std::vector<Tensor> parameters;
  std::size_t inputs = 0;
  for (const Value parameter : graph.parameters()) {
    const Node& node = graph[parameter];
    if (node.op == Op::kInput) {
      KEEL_ASSIGN(parameters.emplace_back(), arena[part.inputs[inputs++]].view(node.type));
      continue;
    }
    const TensorStore& store = node.op == Op::kWeight ? weights : state;
    const auto found = store.find({position, node.name});
    if (found == store.end()) {
      return error(StatusCode::kNotFound, "{} has no {} {}", device.info().name, to_string(node.op),
                   node.name);
    }
    parameters.push_back(found->second);
  }
  std::vector<Tensor> outputs(graph.outputs().size());
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    KEEL_ASSIGN(outputs[i], arena[part.outputs[i]].view(graph[graph.outputs()[i]].type));
  }
  return device.compile(graph, parameters, outputs);
}

}  // namespace

Result<std::vector<BoundSchedule>> bind_plan(const plan::Plan& plan, std::span<const Device> devices,
                                             const TensorStore& weights, const TensorStore& state) {
  std::vector<std::vector<Tensor>> arenas(devices.size());
  std::vector<std::size_t> workspace_bytes(devices.size());
  for (std::size_t i = 0; i < devices.size(); ++i) {
    for (const std::size_t bytes : plan.arenas[i].buffers) {
      KEEL_ASSIGN(arenas[i].emplace_back(), devices[i].allocate_workspace(bytes));
    }
    workspace_bytes[i] = plan.arenas[i].workspace;
  }
  std::vector<BoundSchedule> schedules;
  for (const plan::Schedule& schedule : plan.schedules) {
    schedules.push_back({{}, schedule.input_count, schedule.output_count});
    for (const plan::Step& step : schedule.steps) {
      BoundStep& bound = schedules.back().steps.emplace_back(BoundStep{step});
      const std::size_t at = step.device;
      if (step.kind != plan::Step::Kind::kRun) {
        KEEL_ASSIGN(bound.tensor, arenas[at][step.buffer].view(step.type));
        continue;
      }
      KEEL_ASSIGN(bound.program,
                  compile(schedule.parts[step.index], devices[at], at, arenas[at], weights, state));
      // Tensors that were laid out for other programs' uses too may need more than was planned.
      workspace_bytes[at] = std::max(workspace_bytes[at], bound.program.workspace_bytes());
    }
  }
  std::vector<Tensor> workspaces(devices.size());
  for (std::size_t i = 0; i < devices.size(); ++i) {
    if (workspace_bytes[i] == 0) continue;
    KEEL_ASSIGN(workspaces[i], devices[i].allocate_workspace(workspace_bytes[i]));
  }
  for (BoundSchedule& schedule : schedules) {
    for (BoundStep& bound : schedule.steps) {
      if (bound.program) bound.tensor = workspaces[bound.step.device];
    }
  }
  return schedules;
}

}  // namespace keel::exec
