#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <utility>

// The kernels in this folder are templates on a traits type V from ../isa. V has the vector types below,
// on which the ordinary operators work, and the few operations that need an instruction by name.
//
// No function compiled for one instruction set may be shared with another by the linker. So every V
// is local to its file, and whatever does not depend on V is KEEL_INLINE.

#define KEEL_INLINE [[gnu::always_inline]] inline
#define KEEL_LAMBDA __attribute__((always_inline))
#ifndef KEEL_UNROLL  // Builds that only test the kernels leave it empty, and compile much faster.
#define KEEL_UNROLL _Pragma("GCC unroll 64")
#endif

namespace keel::kernels {

/// Whether an instruction set multiplies four bytes and accumulates in 32 bits, and as what it takes
/// the weights' bytes.
enum class ByteDot : std::uint8_t { kNone, kUnsigned, kSigned };

template <int Lanes>
struct Vectors {
  static constexpr int kLanes = Lanes;
  // NOLINTBEGIN(modernize-use-using): GCC drops a dependent attribute from an alias.
  typedef float Floats __attribute__((vector_size(4 * Lanes)));
  typedef std::int32_t Ints __attribute__((vector_size(4 * Lanes)));
  typedef std::uint32_t Words __attribute__((vector_size(4 * Lanes)));
  typedef std::uint16_t Shorts __attribute__((vector_size(4 * Lanes)));
  typedef std::int16_t SignedShorts __attribute__((vector_size(4 * Lanes)));
  typedef std::uint8_t Bytes __attribute__((vector_size(4 * Lanes)));
  typedef std::uint64_t Longs __attribute__((vector_size(4 * Lanes)));
  // NOLINTEND(modernize-use-using)
};

template <class V>
using Floats = typename V::Floats;
template <class V>
using Ints = typename V::Ints;
template <class V>
using Words = typename V::Words;
template <class V>
using Shorts = typename V::Shorts;
template <class V>
using Bytes = typename V::Bytes;

/// The same bits as another type.
template <class To, class From>
KEEL_INLINE To as(From from) {
  return __builtin_bit_cast(To, from);
}

template <class Vector>
KEEL_INLINE Vector load_vector(const void* source) {
  Vector vector;
  std::memcpy(&vector, source, sizeof(vector));
  return vector;
}

template <class Vector>
KEEL_INLINE void store_vector(void* destination, Vector vector) {
  std::memcpy(destination, &vector, sizeof(vector));
}

/// The first `count` lanes, or all if there are no more.
template <class V>
KEEL_INLINE void store_first(float* destination, Floats<V> vector, std::int64_t count) {
  if (count >= V::kLanes) return store_vector(destination, vector);
  const Floats<V> copy = vector;  // Leaves `vector` free to live in a register.
  std::memcpy(destination, &copy, static_cast<std::size_t>(count) * sizeof(float));
}

/// The first `count` lanes, or all if there are no more. The others are zero.
template <class V>
KEEL_INLINE Floats<V> load_first(const float* source, std::int64_t count) {
  if (count >= V::kLanes) return load_vector<Floats<V>>(source);
  Floats<V> vector{};
  std::memcpy(&vector, source, static_cast<std::size_t>(count) * sizeof(float));
  return vector;
}

/// Subtracting zero changes no value, so it compiles to a bare broadcast.
template <class Vector, class Scalar>
KEEL_INLINE Vector splat(Scalar value) {
  return value - Vector{};
}

template <class T>
KEEL_INLINE constexpr T smaller(T a, T b) {
  return a < b ? a : b;
}

template <class T>
KEEL_INLINE constexpr T larger(T a, T b) {
  return a > b ? a : b;
}

/// Of signed integers.
template <class V, class Integers>
KEEL_INLINE Floats<V> to_floats(Integers integers) {
  return __builtin_convertvector(as<Ints<V>>(integers), Floats<V>);
}

/// Adding this to a float below 2^22 rounds it to an integer, which the low bits then hold.
inline constexpr float kRoundingBias = 0x1.8p23F;

template <int Distance, class Vector, int... Lane>
KEEL_INLINE Vector exchange_lanes(Vector vector, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(vector, vector, (Lane ^ Distance)...);
}

/// The lanes of `a` and `b` in turn, from lane `First` on.
template <int First, class Vector, int... Lane>
KEEL_INLINE Vector interleave(Vector a, Vector b, std::integer_sequence<int, Lane...> /*lanes*/) {
  return __builtin_shufflevector(a, b, (First + Lane / 2 + Lane % 2 * static_cast<int>(sizeof...(Lane)))...);
}

/// Exchanges the rows and the columns of a square of vectors.
template <int Lanes, class Vector>
KEEL_INLINE void transpose(Vector (&rows)[Lanes]) {
  constexpr std::make_integer_sequence<int, Lanes> kAll;
  KEEL_UNROLL for (int round = 0; round < __builtin_ctz(Lanes); ++round) {
    Vector mixed[Lanes];
    KEEL_UNROLL for (int i = 0; i < Lanes; i += 2) {
      mixed[i] = interleave<0>(rows[i / 2], rows[(i + Lanes) / 2], kAll);
      mixed[i + 1] = interleave<Lanes / 2>(rows[i / 2], rows[(i + Lanes) / 2], kAll);
    }
    KEEL_UNROLL for (int i = 0; i < Lanes; ++i) rows[i] = mixed[i];
  }
}

/// Lane i takes lane i ^ Distance.
template <class V, int Distance, class Vector>
KEEL_INLINE Vector exchange_lanes(Vector vector) {
  return exchange_lanes<Distance>(vector, std::make_integer_sequence<int, V::kLanes>());
}

/// Combines all lanes whose numbers are equal modulo `Keep`, and leaves the result in each of them.
template <class V, int Keep = 1, int Distance = V::kLanes / 2, class Vector, class Combine>
KEEL_INLINE Vector fold_lanes(Vector vector, Combine combine) {
  if constexpr (Distance < Keep) {
    return vector;
  } else {
    return fold_lanes<V, Keep, Distance / 2>(combine(vector, exchange_lanes<V, Distance>(vector)), combine);
  }
}

template <class V, int Keep = 1, class Vector>
KEEL_INLINE Vector sum_lanes(Vector vector) {
  return fold_lanes<V, Keep>(vector, [](Vector a, Vector b) { return a + b; });
}

template <class V, class Vector>
KEEL_INLINE Vector max_lanes(Vector vector) {
  return fold_lanes<V>(vector, [](Vector a, Vector b) { return larger(a, b); });
}

/// e^x within 2 ulp. Exactly 0 below -87 and infinite above 88; NaN stays NaN.
template <class V>
KEEL_INLINE Floats<V> exponential(Floats<V> x) {
  using F = Floats<V>;
  const F biased = V::fma(x, splat<F>(1.44269504F), splat<F>(kRoundingBias));
  const F exponent = biased - kRoundingBias;
  // ln 2 in two parts, the first short enough to multiply exactly.
  const F rest = V::fma(exponent, splat<F>(2.12194440e-4F), V::fma(exponent, splat<F>(-0.693359375F), x));
  constexpr float kTaylor[] = {1.0F / 720, 1.0F / 120, 1.0F / 24, 1.0F / 6, 0.5F, 1, 1};
  F series = splat<F>(1.0F / 5040);
  KEEL_UNROLL for (const float term : kTaylor) series = V::fma(series, rest, splat<F>(term));
  const F power = series * as<F>((as<Words<V>>(biased) + 127) << 23);
  return x < -87.0F ? F{} : (x > 88.0F ? splat<F>(__builtin_inff()) : power);
}

/// e^x for x <= 0, in fewer steps: within 3e-7 + 2e-8 |x| of it, relatively. Exactly 1 at 0, and 0 below -87;
/// NaN stays NaN.
template <class V>
KEEL_INLINE Floats<V> decay(Floats<V> x) {
  using F = Floats<V>;
  const F log2_e = splat<F>(1.44269504F);
  const F biased = V::fma(x, log2_e, splat<F>(kRoundingBias + 127));
  const F rest = V::fma(x, log2_e, kRoundingBias + 127 - biased);
  constexpr float kMinimax[] = {0.00967151281F, 0.0555073374F, 0.240222421F, 0.693146978F, 1};  // Of 2^rest.
  F series = splat<F>(0.00132647272F);
  KEEL_UNROLL for (const float term : kMinimax) series = V::fma(series, rest, splat<F>(term));
  return x < -87.0F ? F{} : series * as<F>(as<Words<V>>(biased) << 23);
}

/// Calls `body` with a std::integral_constant equal to `count`, which is from 1 to `Most`.
template <int Most, class Body>
KEEL_INLINE void with_constant(std::int64_t count, Body body) {
  if constexpr (Most > 1) {
    if (count < Most) return with_constant<Most - 1>(count, body);
  }
  body(std::integral_constant<int, Most>());
}

/// Calls `body(token, panel)` for each vector of a register tile.
template <int Tokens, int Panels, class Body>
KEEL_INLINE void for_tile(Body body) {
  KEEL_UNROLL for (int i = 0; i < Tokens * Panels; ++i) body(i / Panels, i % Panels);
}

/// Of a register of the matrix unit, which some instruction sets have as `V::Matrices`. A row is one vector.
inline constexpr std::int64_t kMatrixRows = 16;

inline constexpr std::size_t kCacheLine = 64;

/// Numbered as `__builtin_prefetch` does.
enum class Cache : std::uint8_t { kL2 = 2, kL1 = 3 };

/// The range need not be readable.
template <Cache Into = Cache::kL1>
KEEL_INLINE void prefetch(const std::byte* start, std::size_t offset, std::size_t bytes) {
  const std::uintptr_t first = reinterpret_cast<std::uintptr_t>(start) + offset;
  for (std::size_t done = 0; done < bytes; done += kCacheLine) {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not leave its object.
    __builtin_prefetch(reinterpret_cast<const void*>(first + done), 0, static_cast<int>(Into));
  }
}

}  // namespace keel::kernels
