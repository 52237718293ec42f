#include "kernels/cpu/isa/avx2.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx2 : Avx2Base {};

}  // namespace

const KernelTable& avx2_kernels() { return kTable<Avx2>; }

}  // namespace keel::kernels
