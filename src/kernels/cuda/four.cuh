#pragma once

#include <cfloat>
#include <cmath>
#include <type_traits>

#include "kernels/cuda/parameters.h"

#ifdef __CUDACC__
#include "kernels/cuda/ptx.cuh"
#endif

#define DEVICE __device__ __forceinline__

namespace keel::cuda {

using U8 = unsigned char;
using U16 = unsigned short;

/// Four numbers with the operators of an OpenCL vector. It is loaded and stored in one instruction.
template <class T>
struct alignas(4 * sizeof(T)) Four {
  T lane[4];

  Four() = default;
  DEVICE Four(T all) : lane{all, all, all, all} {}
  DEVICE Four(T x, T y, T z, T w) : lane{x, y, z, w} {}

#define LANE_BY_LANE(op)                                                                \
  friend DEVICE Four operator op(Four x, Four y) {                                      \
    return Four(x.lane[0] op y.lane[0], x.lane[1] op y.lane[1], x.lane[2] op y.lane[2], \
                x.lane[3] op y.lane[3]);                                                \
  }
  // clang-format off
  LANE_BY_LANE(+) LANE_BY_LANE(-) LANE_BY_LANE(*) LANE_BY_LANE(&) LANE_BY_LANE(|) LANE_BY_LANE(^)
  LANE_BY_LANE(<<) LANE_BY_LANE(>>)
#undef LANE_BY_LANE

  friend DEVICE Four operator-(Four x) { return Four(-x.lane[0], -x.lane[1], -x.lane[2], -x.lane[3]); }
  friend DEVICE Four operator~(Four x) { return x ^ ~T{}; }
  // clang-format on
  DEVICE void operator+=(Four other) { *this = *this + other; }
  friend DEVICE Four exp(Four x) {
    return each([](T one) { return expf(one); }, x);
  }
  friend DEVICE Four fmax(Four x, Four y) {
    return each([](T one, T other) { return fmaxf(one, other); }, x, y);
  }
};

/// Applies a function to numbers, or lane by lane to vectors.
template <class Function, class... T>
DEVICE auto each(Function function, T... x) {
  return function(x...);
}
template <class Function, class First, class... T>
DEVICE auto each(Function function, Four<First> first, Four<T>... x) {
  return Four<decltype(function(first.lane[0], x.lane[0]...))>(
      function(first.lane[0], x.lane[0]...), function(first.lane[1], x.lane[1]...),
      function(first.lane[2], x.lane[2]...), function(first.lane[3], x.lane[3]...));
}

}  // namespace keel::cuda
