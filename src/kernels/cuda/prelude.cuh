#pragma once

#include "kernels/cuda/four.cuh"

// What the kernels in kernels/gpu need of their language; see opencl_prelude.cl. They are included in a
// namespace that uses one of the two namespaces below, with VECTOR defined to match.

namespace keel::cuda {

using namespace gpu;

using F32 = float;
using Pointer = U8*;

namespace one_lane {
using Floats = float;
using Words = U32;
}  // namespace one_lane

namespace four_lanes {
using Floats = Four<float>;
using Words = Four<U32>;
}  // namespace four_lanes

template <class Words>
DEVICE auto floats_of_halves(Words words) {
  return each([](U32 word) { return float_of_half(static_cast<U16>(word)); }, words);
}

template <class T>
DEVICE T& element(Pointer p, U32 index) {
  return reinterpret_cast<T*>(p)[index];
}
template <class T>
DEVICE Four<U32> widened(Four<T> narrow) {
  return each([](U32 one) { return one; }, narrow);
}
template <class T>
DEVICE Four<T> load_lanes(const T* at) {
  return {at[0], at[1], at[2], at[3]};
}
template <class T>
DEVICE Four<T> load_aligned(const void* at) {
  Four<T> vector;
  load_read_only(vector.lane, at);
  return vector;
}

DEVICE Pointer offset_by(Pointer p, U64 bytes) { return p + bytes; }
DEVICE Pointer advanced(Pointer p, U32 count, U32 size) { return p + U64{count} * size; }
DEVICE U32 load_byte(Pointer p, U32 index) { return p[index]; }
DEVICE U32 load_short(Pointer p, U32 index) { return element<U16>(p, index); }
DEVICE U32 load_word(Pointer p, U32 index) { return element<U32>(p, index); }
DEVICE float load_half(Pointer p, U32 index) { return float_of_half(element<U16>(p, index)); }
DEVICE float load_float(Pointer p, U32 index) { return element<float>(p, index); }
DEVICE void store_byte(Pointer p, U32 index, U32 x) { p[index] = static_cast<U8>(x); }
DEVICE void store_short(Pointer p, U32 index, U32 x) { element<U16>(p, index) = static_cast<U16>(x); }
DEVICE void store_word(Pointer p, U32 index, U32 x) { element<U32>(p, index) = x; }
DEVICE void store_half(Pointer p, U32 index, float x) { element<U16>(p, index) = half_of_float(x); }
DEVICE void store_float(Pointer p, U32 index, float x) { element<float>(p, index) = x; }
DEVICE U32 exchange_word(Pointer p, U32 index, U32 x) { return atomicExch(&element<U32>(p, index), x); }
DEVICE U32 increment_word(Pointer p, U32 index) { return atomicInc(&element<U32>(p, index), ~0U); }

DEVICE Four<U32> weight_bytes(Pointer p, U32 offset) {
  return Four<U32>(load_read_only(p + offset)) >> Four<U32>(0, 8, 16, 24) & 255U;
}
DEVICE Four<U32> weight_shorts(Pointer p, U32 offset) { return widened(load_aligned<U16>(p + offset)); }
DEVICE Four<U32> weight_words(Pointer p, U32 offset) { return load_aligned<U32>(p + offset); }
DEVICE Four<U32> load_bytes(Pointer p, U32 index) { return widened(load_lanes(p + index)); }
DEVICE Four<U32> load_shorts(Pointer p, U32 index) { return widened(load_lanes(&element<U16>(p, index))); }
DEVICE Four<float> load_halves(Pointer p, U32 index) { return floats_of_halves(load_shorts(p, index)); }
DEVICE Four<float> load_floats(Pointer p, U32 index) { return load_lanes(&element<float>(p, index)); }

/// Whether this block is the last of `count` to call it for a counter, which starts at 0 and ends at 0. The
/// other blocks' loads are then complete. The whole block must call it.
DEVICE bool is_last_to_arrive(Pointer counters, U32 index, U32 count) {
  __threadfence();
  __syncthreads();
  const bool is_last = threadIdx.x == 0 && atomicInc(&element<U32>(counters, index), count - 1) == count - 1;
  __threadfence();
  return __syncthreads_or(is_last) != 0;
}

/// Two numbers as F16, the first in the low half.
DEVICE U32 pair_of_halves(float x, float y) { return half_of_float(x) | U32{half_of_float(y)} << 16; }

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
DEVICE Pointer fault_of(const Parameters& p) { return static_cast<Pointer>(global_pointer(p.fault)); }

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

#define UNROLL _Pragma("unroll")
#define KERNEL_PARAMETERS                                                                              \
  Pointer __restrict__ result, Pointer __restrict__ a, Pointer __restrict__ b, Pointer __restrict__ c, \
      Pointer __restrict__ d, Pointer __restrict__ fault, const Arguments& args
#define KERNEL(name) DEVICE void name(KERNEL_PARAMETERS)
#define KERNEL_WITH(name, extras) DEVICE void name(KERNEL_PARAMETERS extras)
// NOLINTBEGIN(bugprone-macro-parentheses): they declare names.
#define EXTRA(name) , Pointer __restrict__ name, const View& name##_view
#define STRIP(name) , Pointer name, const Strip &name##_strip

#define DECLARE_LOCAL(Type, name)
#define NEW_LOCAL(Type, name) Type& name = shared_memory<Type>()
#define LOCAL(Type) Type&
// NOLINTEND(bugprone-macro-parentheses)
#define IN(name) name

#define GROUP_ID blockIdx.x
#define LOCAL_ID threadIdx.x
#define BARRIER() __syncthreads()
#define GLOBAL_BARRIER() __syncthreads()
#define IS_LAST_TO_ARRIVE(counters, index, count) is_last_to_arrive(counters, index, count)
#define SUBGROUP_ID (threadIdx.x / kWarp)
#define SUBGROUP_COUNT (GROUP / kWarp)
#define SUBGROUP_LANE (threadIdx.x % kWarp)
#define SUBGROUP_SUM(x) lane_sum(x)

#define MULTIPLY_ADD(x, y, z) each([](float u, float v, float w) { return fmaf(u, v, w); }, x, y, z)
#define FLOAT_OF_BITS(bits) __uint_as_float(bits)
#define BITS_OF_FLOAT(x) __float_as_uint(x)

#define FLOATS(x) Floats(x)
#define WORDS(x) Words(x)
#define FLOATS_OF_BITS(words) each([](U32 one) { return __uint_as_float(one); }, words)
#define FLOATS_OF_INTEGERS(words) \
  each([](U32 one) { return static_cast<float>(static_cast<I32>(one)); }, words)
#define WHERE(condition, yes, no) \
  each([](U32 holds, U32 one, U32 other) { return holds != 0 ? one : other; }, Words(condition), yes, no)
#define LANE(floats, i) (floats).lane[i]
#define LOCAL_LANE(floats, i) (floats).lane[i]
#define TABLE __device__ const U16
#define LOOK_UP(table, indices) each([](U32 one) -> U32 { return (table)[one]; }, indices)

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
#define PASS_STRIP(i)                                                 \
  , static_cast<Pointer>(global_pointer(p.strips[i].offset)), Strip { \
    0, p.strips[i].outer, p.strips[i].inner                           \
  }
/// The same for a KERNEL.
#define SHARED_ENTRY(name, kernel) SHARED_ENTRY_WITH(name, kernel, )
