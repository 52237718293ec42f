#include "exec/tensor_store.h"

#include "plan/plan.h"

namespace keel::exec {
namespace {

Result<TensorStore> allocate_all(const Graph& graph, const Device& device, Op role,
                                 const WeightSource& source) {
  TensorStore store;
  for (const Value parameter : graph.parameters()) {
    const Node& node = graph[parameter];
    if (node.op != role) continue;
    StorageRequest request = plan::storage_request(graph, parameter);
    KEEL_ASSIGN(request.contents, source(node));
    KEEL_ASSIGN(store[node.name], device.allocate(request));
  }
  return store;
}

}  // namespace

Result<TensorStore> load_weights(const Graph& graph, const Device& device, const WeightSource& source) {
  return allocate_all(graph, device, Op::kWeight, source);
}

Result<TensorStore> allocate_state(const Graph& graph, const Device& device) {
  return allocate_all(graph, device, Op::kState, [](const Node& /*state*/) { return HostBuffer(); });
}

}  // namespace keel::exec
