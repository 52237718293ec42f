#pragma once

#include "kernels/cuda/parameters.h"

// All that the kernels need beyond CUDA's built-in functions. Every instruction here exists from sm_75 on.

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

/// A warp adds a (16 x 8) times b (8 x 8), both F16, to `sums`. Lane 4r + c holds columns 2c and 2c + 1 of
/// rows r and r + 8 of a and of the sums, and rows 2c and 2c + 1 of column r of b.
__device__ __forceinline__ void multiply_tiles(float (&sums)[4], const U32 (&a)[2], U32 b) {
  asm volatile(
      "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(b));
}

}  // namespace keel::cuda
