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

Result<std::vector<std::vector<Tensor>>> allocate_arenas(const plan::Plan& plan,
                                                         std::span<const Device> devices) {
  std::vector<std::vector<Tensor>> arenas(devices.size());
  std::map<std::pair<std::size_t, std::size_t>, HostBuffer> shared;  // By group, then by buffer.
  for (std::size_t i = 0; i < devices.size(); ++i) {
    const plan::Arena& arena = plan.arenas[i];
    for (const std::size_t bytes : arena.buffers) {
      StorageRequest request{.type = plan::scratch_type(bytes), .name = "scratch memory"};
      if (arena.group) {
        HostBuffer& memory = shared[{*arena.group, arenas[i].size()}];
        if (memory.size() == 0) {
          KEEL_ASSIGN(memory, HostBuffer::allocate(request.type.bytes()));
        }
        request.contents = memory;
        request.shares_contents = true;
      }
      KEEL_ASSIGN(arenas[i].emplace_back(), devices[i].allocate(request));
    }
  }
  return arenas;
}

/// The weights, and under the name of each borrowed one the slot that takes it.
Result<TensorStore> with_slots(TensorStore weights, const plan::Borrowing& borrowing,
                               std::span<const Device> devices) {
  std::vector<Tensor> slots;
  for (const plan::Resident& slot : borrowing.slots) {
    KEEL_ASSIGN(slots.emplace_back(), devices[slot.device].allocate(slot.request()));
  }
  for (const plan::Loan& loan : borrowing.loans)
    weights[{borrowing.slots[loan.slot].device, loan.weight}] = slots[loan.slot];
  return weights;
}

}  // namespace

Result<std::vector<BoundSchedule>> bind_plan(const plan::Plan& plan, std::span<const Device> devices,
                                             const TensorStore& loaded, const TensorStore& state) {
  KEEL_ASSIGN(const TensorStore weights,
              plan.borrowing ? with_slots(loaded, *plan.borrowing, devices) : loaded);
  KEEL_ASSIGN(const auto arenas, allocate_arenas(plan, devices));
  std::vector<std::size_t> workspace_bytes(devices.size());
  for (std::size_t i = 0; i < devices.size(); ++i) workspace_bytes[i] = plan.arenas[i].workspace;
  std::vector<BoundSchedule> schedules;
  for (const plan::Schedule& schedule : plan.schedules) {
    schedules.push_back({{}, schedule.input_count, schedule.output_count});
    for (const plan::Step& step : schedule.steps) {
      BoundStep& bound = schedules.back().steps.emplace_back(BoundStep{step});
      if (step.kind == plan::Step::Kind::kPause) continue;
      const std::size_t at = step.device;
      bound.group = plan.arenas[at].group;
      std::erase(schedules.back().devices, at);
      schedules.back().devices.push_back(at);
      if (step.size > 0 && plan.borrowing) {
        bound.tensor = weights.at({at, plan.borrowing->loans[step.buffer].weight});
        continue;
      }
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
