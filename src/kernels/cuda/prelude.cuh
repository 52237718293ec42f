#pragma once

#include "kernels/cuda/four.cuh"

// What the kernels in kernels/gpu need of their language; see opencl_prelude.cl. They are included in a
// namespace that uses one of the two namespaces below, with VECTOR defined to match.

namespace keel::cuda {

using namespace gpu;

namespace one_lane {
using Floats = float;
using Words = U32;
}  // namespace one_lane

namespace four_lanes {
using Floats = Four<float>;
using Words = Four<U32>;
using Shorts = Four<U16>;
using Bytes = Four<U8>;
}  // namespace four_lanes

template <class Words>
DEVICE auto floats_of_halves(Words words) {
  return each([](U32 word) { return float_of_half(static_cast<U16>(word)); }, words);
}

template <class Vector>
DEVICE Vector load_weights(const void* at) {
  Vector vector;
  if constexpr (sizeof vector == 4) {
    vector = *static_cast<const Vector*>(at);
  } else {
    load_read_only(vector.lane, at);
  }
  return vector;
}
template <class T>
DEVICE Four<T> load_lanes(const T* at) {
  return {at[0], at[1], at[2], at[3]};
}
DEVICE float sum_of_lanes(Four<float> x) { return (x.lane[0] + x.lane[2]) + (x.lane[1] + x.lane[3]); }
DEVICE float max_of_lanes(Four<float> x) {
  return fmaxf(fmaxf(x.lane[0], x.lane[2]), fmaxf(x.lane[1], x.lane[3]));
}

/// Combines x over the lanes of a warp whose numbers differ only in the bits from `low` up to, but without,
/// `high`. The whole warp must call it.
template <class T, class Combine>
DEVICE T across_lanes(T x, U32 low, U32 high, Combine combine) {
#pragma unroll
  for (U32 bit = 1; bit < kWarp; bit *= 2) {
    if (bit >= low && bit < high) x = combine(x, __shfl_xor_sync(~0U, x, static_cast<int>(bit)));
  }
  return x;
}
template <class T>
DEVICE T lane_sum(T x, U32 low = 1, U32 high = kWarp) {
  return across_lanes(x, low, high, [](T one, T other) { return one + other; });
}
template <class T>
DEVICE T lane_max(T x, U32 low = 1, U32 high = kWarp) {
  return across_lanes(x, low, high, [](T one, T other) { return one < other ? other : one; });
}

DEVICE U8* buffer_at(const Parameters& p, U32 place) {
  return static_cast<U8*>(global_pointer(p.buffers[place]));
}
DEVICE Fault* fault_of(const Parameters& p) { return static_cast<Fault*>(global_pointer(p.fault)); }

DEVICE const View& view_at(const Parameters& p, U32 place) {
  if (place >= kMore) return p.more[place - kMore];
  if (place <= kA) return place == kA ? p.args.a : p.args.result;
  if (place == kB) return p.args.b;
  return place == kC ? p.args.c : p.args.d;
}
DEVICE bool is_present(const Parameters& p, U32 place) { return view_at(p, place).shape[3] != 0; }

/// An operand's first value.
template <class T>
DEVICE T* start_of(const Parameters& p, U32 place) {
  return reinterpret_cast<T*>(buffer_at(p, place) + view_at(p, place).offset);
}

/// Compared as integers, NaN is the largest magnitude.
DEVICE U32 magnitude_bits(float x) { return __float_as_uint(x) & 0x7FFFFFFFU; }

/// A power of two that takes a magnitude to the top of F16's range, and its inverse.
struct HalfScale {
  DEVICE explicit HalfScale(U32 magnitude) {
    const U32 exponent = magnitude >> 23 < 30 ? 30 : magnitude >> 23;
    up = __uint_as_float((268 - exponent) << 23);
    down = __uint_as_float((exponent - 14) << 23);
  }

  float up;
  float down;
};

}  // namespace keel::cuda

#define GROUP kBlockThreads
#define HAS_SUBGROUPS 1

#define GLOBAL
#define LOCAL __shared__
#define IN_LOCAL
#define UNROLL _Pragma("unroll")
#define KERNEL_PARAMETERS                                                                                \
  U8* __restrict__ result, const U8* __restrict__ a, const U8* __restrict__ b, const U8* __restrict__ c, \
      const U8* __restrict__ d, Fault* __restrict__ fault, const Arguments& args
#define KERNEL(name) DEVICE void name(KERNEL_PARAMETERS)
#define KERNEL_WITH(name, extras) DEVICE void name(KERNEL_PARAMETERS extras)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares parameters.
#define EXTRA(name) , U8* __restrict__ name, const View& name##_view

#define GROUP_ID blockIdx.x
#define LOCAL_ID threadIdx.x
#define BARRIER() __syncthreads()
#define ATOMIC_EXCHANGE(pointer, value) atomicExch(pointer, value)
#define SUBGROUP_ID (threadIdx.x / kWarp)
#define SUBGROUP_COUNT (GROUP / kWarp)
#define SUBGROUP_LANE (threadIdx.x % kWarp)
#define SUBGROUP_SUM(x) lane_sum(x)

#define MULTIPLY_ADD(x, y, z) each([](float u, float v, float w) { return fmaf(u, v, w); }, x, y, z)
#define FLOAT_OF_BITS(bits) __uint_as_float(bits)
#define BITS_OF_FLOAT(x) __float_as_uint(x)
#define LOAD_HALF(pointer) float_of_half(*reinterpret_cast<const U16*>(pointer))
#define STORE_HALF(x, pointer) (*reinterpret_cast<U16*>(pointer) = half_of_float(x))

#define FLOATS(x) Floats(x)
#define WORDS(x) Words(x)
#define WIDEN(narrow) each([](U32 one) { return one; }, narrow)
#define FLOATS_OF_BITS(words) each([](U32 one) { return __uint_as_float(one); }, words)
#define FLOATS_OF_INTEGERS(words) \
  each([](U32 one) { return static_cast<float>(static_cast<I32>(one)); }, words)
#define WHERE(condition, yes, no) \
  each([](U32 holds, U32 one, U32 other) { return holds != 0 ? one : other; }, Words(condition), yes, no)
#define TABLE __device__ const
#define LOOK_UP(table, indices) each([](U32 one) -> U32 { return (table)[one]; }, indices)
#define LOAD_WEIGHTS(Type, pointer) load_weights<Type>(pointer)
#define LOAD_LANES(pointer) load_lanes(pointer)
#define LOAD_HALVES(pointer) floats_of_halves(load_lanes(pointer))

/// Defines the function that the host launches, with a parameter `p`.
#define ENTRY(name, threads) \
  extern "C" __global__ void __launch_bounds__(threads, 1) name(const Parameters __grid_constant__ p)
/// The same for a KERNEL_WITH. `extras` is PASS_EXTRA(0) PASS_EXTRA(1) and so on, one for each extra operand.
#define SHARED_ENTRY_WITH(name, kernel, extras)                                                           \
  ENTRY(name, GROUP) {                                                                                    \
    kernel(buffer_at(p, kResult), buffer_at(p, kA), buffer_at(p, kB), buffer_at(p, kC), buffer_at(p, kD), \
           fault_of(p), p.args extras);                                                                   \
  }
#define PASS_EXTRA(i) , buffer_at(p, kMore + (i)), p.more[i]
/// The same for a KERNEL.
#define SHARED_ENTRY(name, kernel) SHARED_ENTRY_WITH(name, kernel, )
