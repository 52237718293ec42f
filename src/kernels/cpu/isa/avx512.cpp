#include "kernels/cpu/isa/avx512.h"

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

struct Avx512 : Avx512Base {};

}  // namespace

const KernelTable& avx512_kernels() { return kTable<Avx512>; }

}  // namespace keel::kernels
