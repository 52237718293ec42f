#include "kernels/cpu/isa.h"

#if defined(__AARCH64EL__) || defined(__s390x__)
#include <sys/auxv.h>
#elif defined(__x86_64__)
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <array>

namespace keel::kernels {

#if defined(__x86_64__) && !defined(KEEL_NO_SIMD)
namespace {

/// Older compilers have no name for this feature.
bool has_avx_vnni() {
  constexpr unsigned kAvxVnni = 1U << 4;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 1, &eax, &ebx, &ecx, &edx) != 0 && (eax & kAvxVnni) != 0;
}

/// Linux lends the matrix registers only to a process that asks. It refuses if a signal stack is too small
/// to save them.
bool obtain_amx() {
  constexpr unsigned kBf16TileAndInt8 = 1U << 22 | 1U << 24 | 1U << 25;
  constexpr long kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM, which older headers lack.
  constexpr long kTileData = 18;
  unsigned eax = 0;
  unsigned ebx = 0;
  unsigned ecx = 0;
  unsigned edx = 0;
  return __get_cpuid_count(7, 0, &eax, &ebx, &ecx, &edx) != 0 &&
         (edx & kBf16TileAndInt8) == kBf16TileAndInt8 &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

}  // namespace
#endif

std::span<const Isa> instruction_sets() {
  static const auto sets = [] {
    const Isa portable{"portable", true, portable_kernels};
#ifdef KEEL_NO_SIMD
    return std::array{portable};
#elif defined(__x86_64__)
    __builtin_cpu_init();
    // Every processor with AVX2 and FMA also has F16C.
    const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma");
    const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl");
    const bool vnni = avx512 && __builtin_cpu_supports("avx512vnni");
    const bool bf16 = vnni && __builtin_cpu_supports("avx512bf16");
    return std::array{portable,
                      Isa{"avx2", avx2, avx2_kernels},
                      Isa{"avx2-vnni", avx2 && has_avx_vnni(), avx2_vnni_kernels},
                      Isa{"avx512", avx512, avx512_kernels},
                      Isa{"avx512-vnni", vnni, avx512_vnni_kernels},
                      Isa{"avx512-bf16", bf16, avx512_bf16_kernels},
                      Isa{"avx512-amx", vnni && obtain_amx(), avx512_amx_kernels}};
#elif defined(__AARCH64EL__)
    return std::array{portable, Isa{"neon", (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, neon_kernels}};
#elif defined(__s390x__)
    return std::array{portable, Isa{"vxe", (getauxval(AT_HWCAP) & HWCAP_S390_VXE) != 0, vxe_kernels}};
#else
    return std::array{portable};
#endif
  }();
  return sets;
}

}  // namespace keel::kernels
