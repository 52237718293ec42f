#pragma once

#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/simd/group_dots.h"

namespace keel::kernels {

/// The arithmetic of blocks of 32 values, which are `scale()` * (code - offset), plus `bias()` if `Biased`.
/// Each group of activations has a scale of its own. If `ScaledByGroup`, the weights have `scale(group)`.
template <class V, class Dots, bool Biased, bool ScaledByGroup = false>
class IntegerProduct {
  using F = Floats<V>;
  static constexpr int kGroups = kSlice / Dots::kSize;

 public:
  using Dot = typename Dots::Dot;
  static constexpr int kValues = kSlice;
  static constexpr int kParts = kValues / 4;
  static constexpr int kStreamPanels = V::kIntegerStreams;
  static constexpr int kTilePanels = V::kIntegerPanels;
  static constexpr int kTileTokens = V::kIntegerTokens;
  static constexpr int kPanelStreamTokens = kTileTokens;
  static constexpr int kStreamedTokens = V::kStreamedTokens;

  struct Activations {
    typename Dots::Activations groups[kGroups];
    float scales[kGroups];
  };

  struct Unpacked {
    typename Dot::Codes step_codes[kValues / 4];
    F factors[ScaledByGroup ? kGroups : 1 + Biased];

    KEEL_INLINE typename Dot::Codes codes(int step) const { return step_codes[step]; }
    KEEL_INLINE F scale(int group = 0) const { return factors[group]; }
    KEEL_INLINE F bias() const { return factors[1]; }

    template <class Source>
    KEEL_INLINE void fill(const Source& source) {
      KEEL_UNROLL for (int step = 0; step < kValues / 4; ++step) step_codes[step] = source.codes(step);
      if constexpr (ScaledByGroup) {
        KEEL_UNROLL for (int group = 0; group < kGroups; ++group) factors[group] = source.scale(group);
      } else {
        factors[0] = source.scale();
      }
      if constexpr (Biased) factors[1] = source.bias();
    }
  };

  KEEL_INLINE static void prepare(const float* x, Activations& out) {
    KEEL_UNROLL for (int group = 0; group < kGroups; ++group, x += Dots::kSize) {
      const Rounding<V> rounding = choose_rounding(x);
      Dots::round(x, rounding, out.groups[group]);
      out.scales[group] = rounding.scale[0];
    }
  }

  template <int Tokens, int Panels, class Source, class Pause>
  KEEL_INLINE static void accumulate(const Source* weights, const Activations* x, F (*sums)[Panels],
                                     Pause pause) {
    F unscaled[Tokens][Panels];
    for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA { unscaled[t][p] = F{}; });
    KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
      typename Dot::Sum dots[Tokens][Panels];
      Dots::multiply(weights, x, group, dots, pause);
      for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
        const F dot = to_floats<V>(Dot::total(dots[t][p]));
        const F scale = splat<F>(x[t].scales[group]);
        if constexpr (ScaledByGroup) {
          sums[t][p] = V::fma(dot * scale, weights[p].scale(group), sums[t][p]);
        } else {
          unscaled[t][p] = group == 0 ? dot * scale : V::fma(dot, scale, unscaled[t][p]);
          if (group == kGroups - 1) sums[t][p] = V::fma(unscaled[t][p], weights[p].scale(), sums[t][p]);
        }
        if constexpr (Biased)
          sums[t][p] = V::fma(weights[p].bias(), splat<F>(x[t].groups[group].sum), sums[t][p]);
      });
    }
  }

 private:
  KEEL_INLINE static Rounding<V> choose_rounding(const float* x) {
    const F largest = largest_magnitude<V, Dots::kSize>(x);
    if constexpr (std::is_same_v<Dot, FixedPointDot<V>>) {
      F total{};
      KEEL_UNROLL for (int i = 0; i < Dots::kSize; i += V::kLanes) total +=
          as<F>(load_vector<Ints<V>>(x + i) & 0x7FFFFFFF);
      // No value may round up to 2^15.
      return Rounding<V>::to_bits(16, larger(largest * 2.001F, sum_lanes<V>(total)));
    } else {
      return Rounding<V>::to(Dot::kLargest, largest);
    }
  }
};

}  // namespace keel::kernels
