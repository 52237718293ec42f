// The module of the kernels that read one type of weight. It is built with the macros of decoders.cl, and
// with WEIGHT_TYPE, the type's name.
#include "kernels/cuda/prelude.cuh"

#define JOINED(kernel, type) kernel##_##type
#define EXPANDED_AND_JOINED(kernel, type) JOINED(kernel, type)
#define OF_TYPE(kernel) EXPANDED_AND_JOINED(kernel, WEIGHT_TYPE)

namespace keel::cuda {
namespace {

#include "kernels/gpu/views.cl"

namespace wide {
using namespace four_lanes;
#define VECTOR 4
#include "kernels/cuda/batch_product.cuh"
#include "kernels/cuda/expand.cuh"
#include "kernels/cuda/matvec.cuh"
#undef VECTOR
}  // namespace wide

namespace narrow {
using namespace one_lane;
#define VECTOR 1
#undef KEEL_DECODERS_CL
#include "kernels/gpu/gather.cl"
}  // namespace narrow

}  // namespace

ENTRY(OF_TYPE(keel_matvec), kMatVecThreads) { wide::matvec(p); }
ENTRY(OF_TYPE(keel_small_batch), kBlockThreads) { wide::batch_product<1>(p); }
ENTRY(OF_TYPE(keel_batch), kBlockThreads) { wide::batch_product<kBatchUses / kFewUses>(p); }
ENTRY(OF_TYPE(keel_expand), kBlockThreads) { wide::expand(p); }
SHARED_ENTRY(OF_TYPE(keel_gather), narrow::gather)

}  // namespace keel::cuda
