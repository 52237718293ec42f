#include "exec/tensor_store.h"

namespace keel::exec {
namespace {

Result<TensorStore> allocate_missing(const plan::Plan& plan, std::span<const Device> devices, Op role,
                                     const WeightSource& source, TensorStore store) {
  for (const plan::Resident& resident : plan.residents) {
    if (resident.node.op != role) continue;
    Tensor& tensor = store[{resident.device, resident.node.name}];
    if (tensor) continue;
    StorageRequest request = resident.request();
    if (source) {
      KEEL_ASSIGN(request.contents, source(resident.node));
    }
    KEEL_ASSIGN(tensor, devices[resident.device].allocate(request));
  }
  return store;
}

}  // namespace

Result<TensorStore> load_weights(const plan::Plan& plan, std::span<const Device> devices,
                                 const WeightSource& source, TensorStore loaded) {
  return allocate_missing(plan, devices, Op::kWeight, source, std::move(loaded));
}

Result<TensorStore> allocate_state(const plan::Plan& plan, std::span<const Device> devices,
                                   const WeightSource& source) {
  return allocate_missing(plan, devices, Op::kState, source, {});
}

}  // namespace keel::exec
