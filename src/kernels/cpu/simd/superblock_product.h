#pragma once

#include "kernels/cpu/simd/group_dots.h"

namespace keel::kernels {

/// The arithmetic of blocks of 256 values, which are `scale()` * `multiple(group)` * (code - offset), plus
/// `bias(group)` if `Biased`. The multiples are signed bytes. A block's activations share one scale, so its
/// groups are summed before either scale is applied.
template <class V, class DotsType, bool Biased>
class SuperblockProduct {
  using F = Floats<V>;

 public:
  using Dots = DotsType;
  using Dot = typename Dots::Dot;
  static constexpr bool kBiased = Biased;
  static constexpr int kValues = 256;
  static constexpr int kParts = 8;
  static constexpr int kGroups = kValues / Dots::kSize;
  static constexpr int kStreamPanels = V::kIntegerStreams;
  static constexpr int kTilePanels = V::kIntegerPanels;
  static constexpr int kTileTokens = V::kIntegerTokens;
  static constexpr int kPanelStreamTokens = kTileTokens - 1;
  /// A stream is unrolled over a whole block, and with more tokens it outgrows the cache of decoded
  /// instructions.
  static constexpr int kStreamedTokens = smaller(kGroups > kParts ? 5 : 6, V::kStreamedTokens);

  struct Activations {
    typename Dots::Activations groups[kGroups];
    float scale;
  };

  struct Unpacked {
    typename Dot::Codes step_codes[kValues / 4];
    typename Dot::Multiple multiples[kGroups];
    F factors[Biased ? 1 + kGroups : 1];

    KEEL_INLINE typename Dot::Codes codes(int step) const { return step_codes[step]; }
    KEEL_INLINE typename Dot::Multiple multiple(int group) const { return multiples[group]; }
    KEEL_INLINE F scale() const { return factors[0]; }
    KEEL_INLINE F bias(int group) const { return factors[1 + group]; }

    template <class Source>
    KEEL_INLINE void fill(const Source& source) {
      KEEL_UNROLL for (int step = 0; step < kValues / 4; ++step) step_codes[step] = source.codes(step);
      fill_scales(source);
    }
    template <class Source>
    KEEL_INLINE void fill_scales(const Source& source) {
      factors[0] = source.scale();
      KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
        multiples[group] = source.multiple(group);
        if constexpr (Biased) factors[1 + group] = source.bias(group);
      }
    }
  };

  KEEL_INLINE static void prepare(const float* x, Activations& out) {
    const auto rounding = Rounding<V>::to(Dot::kLargest, largest_magnitude<V, kValues>(x));
    for (int group = 0; group < kGroups; ++group, x += Dots::kSize)
      Dots::round(x, rounding, out.groups[group]);
    out.scale = rounding.scale[0];
  }

  template <int Tokens, int Panels, class Source, class Pause>
  KEEL_INLINE static void accumulate(const Source* weights, const Activations* x, F (*sums)[Panels],
                                     Pause pause) {
    typename Dot::Multiplied totals[Tokens][Panels];
    for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA { totals[t][p] = typename Dot::Multiplied{}; });
    const auto add_part = [&](int part) KEEL_LAMBDA {
      pause(part);
      KEEL_UNROLL for (int i = 0; i < kGroups / kParts; ++i) {
        const int group = part * (kGroups / kParts) + i;
        typename Dot::Sum dots[Tokens][Panels];
        Dots::multiply(weights, x, group, dots, [](int /*step*/) {});
        for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
          totals[t][p] = Dot::add_multiple(totals[t][p], dots[t][p], weights[p].multiple(group));
        });
      }
    };
    // A decoder needs constant indices. A tile would outgrow the instruction cache.
    if constexpr (std::is_same_v<Source, Unpacked>) {
#pragma GCC unroll 1
      for (int part = 0; part < kParts; ++part) add_part(part);
    } else {
      KEEL_UNROLL for (int part = 0; part < kParts; ++part) add_part(part);
    }
    add_scaled(totals, weights, x, sums);
  }

  /// Applies the scales and biases to the totals of a block.
  template <class Total, int Tokens, int Panels, class Source, class Block>
  KEEL_INLINE static void add_scaled(const Total (&totals)[Tokens][Panels], const Source* weights,
                                     const Block* x, F (*sums)[Panels]) {
    F block_sums[Tokens][Panels];
    for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
      const F unscaled = __builtin_convertvector(totals[t][p], F) * x[t].scale;
      block_sums[t][p] = V::fma(unscaled, weights[p].scale(), sums[t][p]);
    });
    if constexpr (Biased) {
      KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
        for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA {
          block_sums[t][p] =
              V::fma(weights[p].bias(group), splat<F>(x[t].groups[group].sum), block_sums[t][p]);
        });
      }
    }
    for_tile<Tokens, Panels>([&](int t, int p) KEEL_LAMBDA { sums[t][p] = block_sums[t][p]; });
  }
};

}  // namespace keel::kernels
