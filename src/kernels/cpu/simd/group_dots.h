#pragma once

#include <type_traits>

#include "kernels/cpu/simd/byte_dot.h"

namespace keel::kernels {

/// Values become integers when multiplied by `factor`, and come back when multiplied by `scale`.
template <class V>
struct Rounding {
  Floats<V> factor;
  Floats<V> scale;

  /// Takes `magnitude` to `largest`.
  KEEL_INLINE static Rounding to(float largest, Floats<V> magnitude) {
    return {splat<Floats<V>>(magnitude[0] > 1e-33F ? largest / magnitude[0] : 0), magnitude * (1 / largest)};
  }

  /// By a power of two, which takes `magnitude` to just below 2^bits. The scale is NaN unless it is finite.
  KEEL_INLINE static Rounding to_bits(int bits, Floats<V> magnitude) {
    const auto floor = as<Words<V>>(larger(as<Ints<V>>(magnitude) & 0x7F800000, splat<Ints<V>>(27 << 23)));
    const auto shift = static_cast<std::uint32_t>(bits - 1) << 23;
    return {as<Floats<V>>((254U << 23) + shift - floor),
            V::fma(magnitude, Floats<V>{}, as<Floats<V>>(floor - shift))};
  }

  /// The low 16 bits of each lane are those of the integer.
  KEEL_INLINE Words<V> biased(Floats<V> values) const {
    return as<Words<V>>(V::fma(values, factor, splat<Floats<V>>(kRoundingBias)));
  }
};

/// In every lane. Compared as integers, NaN is the largest; so it reaches the scale, and the result.
template <class V, int Count>
KEEL_INLINE Floats<V> largest_magnitude(const float* x) {
  Ints<V> top{};
  KEEL_UNROLL for (int i = 0; i < Count; i += V::kLanes) top =
      larger(top, load_vector<Ints<V>>(x + i) & 0x7FFFFFFF);
  return as<Floats<V>>(max_lanes<V>(top));
}

/// Exact dot products of `Size` codes, less `Offset`, with as many rounded activations.
template <class V, class DotType, int Size, int Offset>
struct GroupDots {
  using Dot = DotType;
  static constexpr int kSize = Size;
  static constexpr int kOffset = Offset;
  static constexpr int kSteps = Size / 4;
  static_assert(!std::is_same_v<Dot, PairDot<V>> || kSteps * Offset <= 128, "These sums do not fit 16 bits");

  struct Activations {
    std::uint32_t words[kSteps * Dot::kWords];
    std::uint32_t seed;
    float sum;  ///< Of the values as rounded; what a bias multiplies.
  };

  KEEL_INLINE static void round(const float* x, Rounding<V> rounding, Activations& out) {
    Words<V> sums{};
    KEEL_UNROLL for (int i = 0; i < Size; i += V::kLanes) {
      const Words<V> rounded =
          rounding.biased(load_vector<Floats<V>>(x + i)) - as<std::uint32_t>(kRoundingBias);
      Dot::store(out.words + i / 4 * Dot::kWords, rounded);
      sums += rounded;
    }
    sums = sum_lanes<V, 4>(sums);
    out.seed = Dot::seed(Offset, sums[0] + sums[1], sums[2] + sums[3]);
    out.sum = rounding.scale[0] * static_cast<float>(static_cast<int>(sums[0] + sums[1] + sums[2] + sums[3]));
  }

  /// Of group number `group` in a block. A source of weights gives, for a whole panel, `codes(step)` for the
  /// block's values 4 * step to 4 * step + 3. Calls `pause(step)` before it reads them.
  template <int Tokens, int Panels, class Source, class Block, class Pause>
  KEEL_INLINE static void multiply(const Source* weights, const Block* x, int group,
                                   typename Dot::Sum (&dots)[Tokens][Panels], Pause pause) {
    for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
      dots[t][p] = Dot::start(Offset != 0 ? x[t].groups[group].seed : 0);
    });
    KEEL_UNROLL for (int step = 0; step < kSteps; ++step) {
      pause(group * kSteps + step);
      typename Dot::Codes codes[Panels];
      KEEL_UNROLL for (int p = 0; p < Panels; ++p) codes[p] = weights[p].codes(group * kSteps + step);
      for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
        dots[t][p] = Dot::add(dots[t][p], codes[p], x[t].groups[group].words + step * Dot::kWords);
      });
    }
  }
};

template <class V>
concept HasMatrices = requires {
  typename V::Matrices;
};

template <class V>
using AnyQuadDot = std::conditional_t<HasMatrices<V>, ExactQuadDot<V>, QuadDot<V>>;

/// The fastest way for codes that are at most `Offset` away from `Offset`, or below 16 if that is 0.
template <class V, int Size, int Offset>
using ByteGroupDots = std::conditional_t<
    V::kByteDot == ByteDot::kNone,
    std::conditional_t<Offset == 128, GroupDots<V, ShortDot<V>, Size, 0>,
                       GroupDots<V, PairDot<V>, Size, Offset>>,
    std::conditional_t<V::kByteDot == ByteDot::kSigned && Offset == 128,
                       GroupDots<V, SignedQuadDot<V>, Size, 0>, GroupDots<V, AnyQuadDot<V>, Size, Offset>>>;

}  // namespace keel::kernels
