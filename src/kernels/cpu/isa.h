#pragma once

#include <span>
#include <string_view>

#include "kernels/cpu/kernel_table.h"

namespace keel::kernels {

/// An instruction set that this build has kernels for.
struct Isa {
  std::string_view name;
  bool available;  ///< On this processor, with this operating system. If not, never call `kernels`.
  const KernelTable& (*kernels)();
};

/// From the slowest, which is always available, to the fastest.
std::span<const Isa> instruction_sets();

// Each is defined in isa/, in a file compiled for its instruction set.
const KernelTable& portable_kernels();
const KernelTable& avx2_kernels();
const KernelTable& avx2_vnni_kernels();
const KernelTable& avx512_kernels();
const KernelTable& avx512_vnni_kernels();
const KernelTable& avx512_bf16_kernels();
const KernelTable& avx512_amx_kernels();
const KernelTable& neon_kernels();
const KernelTable& vxe_kernels();

}  // namespace keel::kernels
