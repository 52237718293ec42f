#include "kernels/cpu/isa.h"

#ifdef __AARCH64EL__
#include <sys/auxv.h>
#endif

#include <array>

namespace keel::kernels {

std::span<const Isa> instruction_sets() {
  static const auto sets = [] {
    const Isa portable{"portable", true, portable_kernels};
#ifdef __x86_64__
    __builtin_cpu_init();
    // Every processor with AVX2 and FMA also has F16C.
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
    return std::array{portable, Isa{"avx2", avx2, avx2_kernels}, Isa{"avx512", avx512, avx512_kernels},
                      Isa{"avx512-vnni", vnni, avx512_vnni_kernels},
                      Isa{"avx512-bf16", bf16, avx512_bf16_kernels}};
#elif defined(__AARCH64EL__)
    return std::array{portable, Isa{"neon", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, neon_kernels}};
#else
    return std::array{portable};
#endif
  }();
  return sets;
}

}  // namespace keel::kernels
