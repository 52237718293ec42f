#include "kernels/gpu/launch_list.h"

#include "device/index_errors.h"
#include "kernels/gpu/launch_list_builder.h"
#include "kernels/gpu/panels.h"
#include "plan/plan.h"

namespace keel::gpu {

Result<LaunchList> make_launch_list(const Graph& graph, std::span<const Binding> bindings,
                                    const Limits& limits, const Lowering& lowering) {
  return LaunchListBuilder(graph, bindings, limits).build(lowering);
}

std::vector<Binding> planned_bindings(const Graph& graph) {
  std::vector<Binding> bindings;
  for (const Value parameter : graph.parameters())
    bindings.push_back({.panels = panels_for(plan::storage_request(graph, parameter))});
  bindings.resize(bindings.size() + graph.outputs().size());
  return bindings;
}

Status status_of(const Fault& fault) {
  if (fault.kind == kFaultLoopLimit)
    return {StatusCode::kUnsupported,
            "this software driver cuts long loops short. Use a smaller micro-batch or context, or another "
            "device."};
  if (fault.kind == kFaultRange) return backend::bad_range(fault.begin, fault.end, fault.limit);
  Op op = fault.kind == kFaultGather ? Op::kGatherRows : Op::kScatterRows;
  if (fault.kind == kFaultGatherWithin) op = Op::kGatherWithin;
  if (fault.kind == kFaultExpert) op = Op::kExpertMatMul;
  if (fault.kind == kFaultDeltaRule) op = Op::kGatedDeltaRule;
  if (fault.kind == kFaultPage) op = Op::kPagedAttention;
  if (fault.kind == kFaultConv) op = Op::kCausalConv;
  if (fault.kind == kFaultScan) op = Op::kSelectiveScan;
  if (fault.kind == kFaultSelectedPage) op = Op::kSelectSlots;
  if (fault.kind == kFaultListedSlot) op = Op::kSparseAttention;
  return backend::bad_index(op, fault.begin, fault.limit);
}

}  // namespace keel::gpu
