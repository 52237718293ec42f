#pragma once

#include <math.h>  // NOLINT(modernize-deprecated-headers): the kernels call the global overloads for float.

#include <bit>
#include <cstring>
#include <utility>

#include "blocks.h"
#include "counters.h"

// CUDA's built-in functions, and those of kernels/cuda/ptx.cuh, as the CUDA C++ Programming Guide and the PTX
// ISA define them.

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads, blocks)
#define __grid_constant__ &  // NOLINT(bugprone-macro-parentheses): it saves a copy for each thread.
#define __shared__ static
#define threadIdx keel::standin::position.thread
#define blockIdx keel::standin::position.block
#define gridDim keel::standin::position.grid

namespace keel::cuda {

/// Runs `Exchange::together(lane)` once for the warp, where `lane(i)` is lane i's `own`.
template <class Exchange>
void exchange_in_warp(Exchange& own) {
  const auto together = [](const standin::Lanes& lanes) {
    Exchange::together([&](unsigned lane) -> Exchange& { return *static_cast<Exchange*>(lanes[lane]); });
  };
  standin::meet_warp(together, &own);
}

inline void __syncthreads() { standin::meet_block(false); }
inline int __syncthreads_or(bool vote) { return standin::meet_block(vote) ? 1 : 0; }

struct Shuffle {
  U32 given;
  U32 other_lane;
  U32 taken;

  static void together(auto lane) {
    for (U32 i = 0; i < kWarp; ++i) lane(i).taken = lane(lane(i).other_lane).given;
  }
};

template <class T>
T __shfl_xor_sync(U32 /*all*/, T value, int bits) {
  Shuffle own{std::bit_cast<U32>(value), (threadIdx.x ^ bits) % kWarp};
  exchange_in_warp(own);
  return std::bit_cast<T>(own.taken);
}

struct Vote {
  bool holds;

  static void together(auto lane) {
    bool any = false;
    for (U32 i = 0; i < kWarp; ++i) any = any || lane(i).holds;
    for (U32 i = 0; i < kWarp; ++i) lane(i).holds = any;
  }
};

inline int __any_sync(U32 /*all*/, bool holds) {
  Vote own{holds};
  exchange_in_warp(own);
  return own.holds ? 1 : 0;
}

inline U32 atomicExch(U32* at, U32 value) { return std::exchange(*at, value); }
inline U32 atomicInc(U32* at, U32 last) { return std::exchange(*at, *at >= last ? 0 : *at + 1); }
inline void __threadfence() {}
inline float __uint_as_float(U32 bits) { return std::bit_cast<float>(bits); }
inline U32 __float_as_uint(float x) { return std::bit_cast<U32>(x); }
inline float __expf(float x) { return exp2f(x * 1.442695F); }

/// NaN gives 0, and what is too large the nearest integer.
inline int __float2int_rn(float x) {
  return std::isnan(x) ? 0 : static_cast<int>(fmin(fmax(nearbyint(double{x}), INT32_MIN), INT32_MAX));
}

inline int __dp4a(int a, int b, int sum) {
  for (int shift = 0; shift < 32; shift += 8)
    sum += static_cast<std::int8_t>(a >> shift) * static_cast<std::int8_t>(b >> shift);
  return sum;
}

inline U32 __byte_perm(U32 low, U32 high, U32 selectors) {
  const U64 bytes = U64{high} << 32 | low;
  U32 chosen = 0;
  for (int i = 0; i < 4; ++i)
    chosen |= static_cast<U32>(bytes >> (selectors >> (4 * i) & 7) * 8 & 255) << (8 * i);
  return chosen;
}

/// An address of the host, or of another card, gives a pointer that cannot be followed.
inline void* global_pointer(U64 address) {
  return std::bit_cast<void*>(address ^ standin::position.address_tag);
}

template <class T>
T& shared_memory() {
  static T memory;
  static std::uint64_t owner = 0;
  if (std::exchange(owner, standin::position.blocks_started) != standin::position.blocks_started)
    std::memset(static_cast<void*>(&memory), 0xFF, sizeof memory);
  return memory;
}

template <class T>
void load_read_only(T (&to)[4], const void* from) {
  if (std::bit_cast<U64>(from) % sizeof to != 0) __builtin_trap();
  std::memcpy(to, from, sizeof to);
  if (standin::is_counting) standin::count_load(from);
}
inline U32 load_read_only(const void* from) {
  if (standin::is_counting) standin::count_load(from);
  return *static_cast<const U32*>(from);
}
inline void count_weights(U32 weights, U32 tiles) {
  if (standin::is_counting) standin::count_weights(weights, tiles);
}

inline void prefetch_to_l2(const void* address) {
  static_cast<void>(*static_cast<const volatile char*>(address));
  if (standin::is_counting) standin::count_load(address);
}
inline float float_of_half(std::uint16_t bits) { return standin::float_of_f16(bits); }
inline std::uint16_t half_of_float(float x) { return standin::f16_of_float(x); }

template <bool Transposed>
struct MatrixLoad {
  struct alignas(16) Row {
    std::uint16_t values[8];
  };
  const Row* row;
  U32* pairs;

  static void together(auto lane) {
    const auto at = [&](U32 matrix, U32 r, U32 c) -> U32 {
      return lane(8 * matrix + (Transposed ? c : r)).row->values[Transposed ? r : c];
    };
    for (U32 i = 0; i < kWarp; ++i) {
      for (U32 m = 0; m < 4; ++m)
        lane(i).pairs[m] = at(m, i / 4, i % 4 * 2) | at(m, i / 4, i % 4 * 2 + 1) << 16;
    }
  }
};

template <bool Transposed>
void load_matrices(U32 (&pairs)[4], const void* row) {
  MatrixLoad<Transposed> own{static_cast<const typename MatrixLoad<Transposed>::Row*>(row), pairs};
  exchange_in_warp(own);
}

/// Turing's kernels for BF16 differ from those of later cards, so the stand-in builds that module twice.
#ifndef HAS_BF16_TILES
#define HAS_BF16_TILES 1
#endif

template <bool IsBF16>
struct HalfProduct {
  float* sums;
  const U32* a;
  U32 b[2];

  static void together(auto lane) {
    const auto half = [](U32 pair, U32 k) {
      const U32 bits = pair >> (k % 2 * 16) & 0xFFFF;
      return double{IsBF16 ? std::bit_cast<float>(bits << 16) : float_of_half(bits)};
    };
    double rows[16][16];
    double columns[8][16];
    for (U32 k = 0; k < 16; ++k) {
      for (U32 r = 0; r < 16; ++r) rows[r][k] = half(lane(r % 8 * 4 + k % 8 / 2).a[k / 8 * 2 + r / 8], k);
      for (U32 c = 0; c < 8; ++c) columns[c][k] = half(lane(c * 4 + k % 8 / 2).b[k / 8], k);
    }
    for (U32 row = 0; row < 16; ++row) {
      for (U32 column = 0; column < 8; ++column) {
        float& sum = lane(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2];
        double exact = sum;
        for (U32 k = 0; k < 16; ++k) exact += rows[row][k] * columns[column][k];
        sum = static_cast<float>(exact);
        // Tensor cores round towards zero.
        if (fabs(sum) > fabs(exact)) sum = std::bit_cast<float>(std::bit_cast<U32>(sum) - 1);
      }
    }
  }
};

template <bool IsBF16 = false>
void multiply_halves(float (&sums)[4], const U32 (&a)[4], U32 b0, U32 b1) {
  HalfProduct<IsBF16> own{sums, a, {b0, b1}};
  exchange_in_warp(own);
}

struct CodeProduct {
  I32* sums;
  const U32* a;
  U32 b[2];

  static void together(auto lane) {
    std::int8_t rows[16][32];
    std::int8_t columns[8][32];
    for (U32 k = 0; k < 32; k += 4) {
      for (U32 r = 0; r < 16; ++r)
        std::memcpy(&rows[r][k], &lane(r % 8 * 4 + k % 16 / 4).a[k / 16 * 2 + r / 8], 4);
      for (U32 c = 0; c < 8; ++c) std::memcpy(&columns[c][k], &lane(c * 4 + k % 16 / 4).b[k / 16], 4);
    }
    for (U32 row = 0; row < 16; ++row) {
      for (U32 column = 0; column < 8; ++column)
        lane(row % 8 * 4 + column / 2).sums[row / 8 * 2 + column % 2] +=
            standin::dot_of_bytes(rows[row], columns[column]);
    }
  }
};

inline void multiply_codes(I32 (&sums)[4], const U32 (&a)[4], U32 b0, U32 b1) {
  CodeProduct own{sums, a, {b0, b1}};
  exchange_in_warp(own);
}
inline void multiply_codes(I32 (&sums)[4], U32 a0, U32 a1, U32 b) {
  multiply_codes(sums, {a0, a1, 0, 0}, b, 0);
}

}  // namespace keel::cuda
