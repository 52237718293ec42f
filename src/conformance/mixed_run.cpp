#include "conformance/mixed_run.h"

#include "exec/executor.h"
#include "plan/planner.h"

namespace keel::conformance {

Result<MixedRun> run_mixed(const Graph& graph, std::span<const std::int64_t> live,
                           const exec::WeightSource& source, const Mix& mix) {
  KEEL_ASSIGN(const plan::Plan plan, plan::Planner({&graph, 1}, mix.devices, mix.spare).plan(mix.stages));
  KEEL_ASSIGN(const exec::TensorStore weights, exec::load_weights(plan, mix.devices, source));
  KEEL_ASSIGN(const exec::TensorStore state, exec::allocate_state(plan, mix.devices, source));
  KEEL_ASSIGN(exec::Executor executor, exec::Executor::create(plan, mix.devices, weights, state));

  std::vector<HostBuffer> inputs;
  for (const Value parameter : graph.parameters()) {
    if (graph[parameter].op != Op::kInput) continue;
    KEEL_ASSIGN(inputs.emplace_back(), source(graph[parameter]));
  }
  std::vector<HostBuffer> outputs;
  for (const Value output : graph.outputs()) {
    KEEL_ASSIGN(outputs.emplace_back(), HostBuffer::copy_of(Bytes(graph[output].type.bytes(), kUntouched)));
  }
  KEEL_TRY(executor.run({0, live, inputs, outputs}));

  MixedRun run{.fallbacks = plan.fallbacks};
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const Value output = graph.outputs()[i];
    const std::span<const std::byte> bytes = outputs[i].bytes();
    run.outcomes.push_back({to_string(graph, output), graph[output].type, {bytes.begin(), bytes.end()}});
  }
  for (const Value parameter : graph.parameters()) {
    for (std::size_t device = 0; device < mix.devices.size(); ++device) {
      const auto found = state.find({device, graph[parameter].name});
      if (found == state.end()) continue;
      KEEL_ASSIGN(Bytes bytes, contents(mix.devices[device], found->second));
      run.outcomes.push_back({to_string(graph, parameter), graph[parameter].type, std::move(bytes)});
    }
  }
  return run;
}

}  // namespace keel::conformance
