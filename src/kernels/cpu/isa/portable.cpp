#include "kernels/cpu/isa/portable.h"

#include "kernels/cpu/isa.h"

namespace keel::kernels {

const KernelTable& portable_kernels() { return kTable<Portable>; }

}  // namespace keel::kernels
