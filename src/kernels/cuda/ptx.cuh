#pragma once

#include "kernels/cuda/parameters.h"

// All that the kernels need beyond CUDA's built-in functions. It is compiled for compute_75 and for
// compute_80, whose tensor cores take twice the depth and BF16.

namespace keel::cuda {

/// Not through __cvta_global_to_generic, on which nvcc 13.0 never ends.
__device__ __forceinline__ void* global_pointer(U64 address) { return reinterpret_cast<void*>(address); }

/// The block's one object of this type. It starts as garbage.
template <class T>
__device__ __forceinline__ T& shared_memory() {
  __shared__ T memory;
  return memory;
}

/// For aligned memory that the kernel does not change. nvcc sometimes splits a plain load of a struct.
__device__ __forceinline__ void load_read_only(U32 (&to)[4], const void* from) {
  asm("ld.global.nc.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
      : "l"(from));
}
__device__ __forceinline__ U32 load_read_only(const void* from) {
  return __ldg(static_cast<const U32*>(from));
}
__device__ __forceinline__ void load_read_only(unsigned short (&to)[4], const void* from) {
  asm("ld.global.nc.v4.u16 {%0, %1, %2, %3}, [%4];"
      : "=h"(to[0]), "=h"(to[1]), "=h"(to[2]), "=h"(to[3])
      : "l"(from));
}

__device__ __forceinline__ void prefetch_to_l2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

__device__ __forceinline__ float float_of_half(unsigned short bits) {
  float x;
  asm("cvt.f32.f16 %0, %1;" : "=f"(x) : "h"(bits));
  return x;
}

/// Rounds to nearest, ties to even.
__device__ __forceinline__ unsigned short half_of_float(float x) {
  unsigned short bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(x));
  return bits;
}

/// A warp loads four 8 x 8 matrices of F16 from shared memory. Lane 8m + r points at row r of matrix m.
/// Lane 4r + c gets columns 2c and 2c + 1 of row r of each matrix, or of its transpose.
template <bool Transposed>
__device__ __forceinline__ void load_matrices(U32 (&pairs)[4], const void* row) {
  const auto address = static_cast<U32>(__cvta_generic_to_shared(row));
  if constexpr (Transposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3])
                 : "r"(address)
                 : "memory");
  }
}

/// Whether `multiply_halves` takes BF16.
#define HAS_BF16_TILES (__CUDA_ARCH__ >= 800)

/// A warp adds a (16 x 16) times b (16 x 8), both F16 or both BF16, to `sums`. Lane 4r + c holds columns 2c
/// and 2c + 1 of rows r and r + 8 of the sums and of a[0] and a[1], and rows 2c and 2c + 1 of column r in b0.
/// a[2], a[3] and b1 hold the same, 8 deeper.
template <bool IsBF16 = false>
__device__ __forceinline__ void multiply_halves(float (&sums)[4], const U32 (&a)[4], U32 b0, U32 b1) {
#define KEEL_SUMS "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
#if __CUDA_ARCH__ >= 800
#define KEEL_MULTIPLY(type)                                                  \
  asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type                 \
      ".f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : KEEL_SUMS                                                            \
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
  if constexpr (IsBF16) {
    KEEL_MULTIPLY("bf16");
  } else {
    KEEL_MULTIPLY("f16");
  }
#else
  static_assert(!IsBF16);
#pragma unroll
  for (U32 step = 0; step < 2; ++step) {
    asm("mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
        : KEEL_SUMS
        : "r"(a[2 * step]), "r"(a[2 * step + 1]), "r"(step == 0 ? b0 : b1));
  }
#endif
}

/// The same for signed bytes, 16 deep. Lane 4r + c holds columns 4c to 4c + 3 of row r in a0 and of row r + 8
/// in a1, and those rows of column r in b.
__device__ __forceinline__ void multiply_codes(I32 (&sums)[4], U32 a0, U32 a1, U32 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a0), "r"(a1), "r"(b));
#else
#pragma unroll
  for (U32 half = 0; half < 2; ++half) {
    asm("mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"
        : "+r"(sums[2 * half]), "+r"(sums[2 * half + 1])
        : "r"(half == 0 ? a0 : a1), "r"(b));
  }
#endif
}

/// The same, 32 deep.
__device__ __forceinline__ void multiply_codes(I32 (&sums)[4], const U32 (&a)[4], U32 b0, U32 b1) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, "
      "%1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
#else
  multiply_codes(sums, a[0], a[1], b0);
  multiply_codes(sums, a[2], a[3], b1);
#endif
}

/// Tells the stand-in, which counts them, that a thread takes this many weights through a hot loop for this
/// many tiles of x.
__device__ __forceinline__ void count_weights(U32 /*weights*/, U32 /*tiles*/) {}

}  // namespace keel::cuda
