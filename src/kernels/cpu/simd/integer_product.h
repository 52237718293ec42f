#pragma once

#include <type_traits>

#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/simd/byte_dot.h"

namespace keel::kernels {

/// The arithmetic of every block type, whose values are scale * (code - Offset) + bias, with one scale
/// and bias per `Group` values. Activations are rounded to 8 bits with one scale per slice.
///
/// A source of weights gives, for a whole panel, `codes(step)` for values 4 * step to 4 * step + 3,
/// `scale(group)` and, if `Biased`, `bias(group)`.
template <class V, int Group, int Offset, bool Biased>
class IntegerProduct {
  using F = Floats<V>;
  static constexpr int kGroups = kSlice / Group;
  static constexpr int kSteps = Group / 4;
  static constexpr bool kInNibbles = Offset * kSteps > 128 && !V::kHasByteDot;

 public:
  using Dot = std::conditional_t<V::kHasByteDot, QuadDot<V>,
                                 std::conditional_t<kInNibbles, NibbleDot<V>, PairDot<V>>>;

  static constexpr int kBlockSlices = 8;  ///< Of the largest block.
  static constexpr int kStreamPanels = 2;
  static constexpr int kTilePanels = kInNibbles ? V::kIntegerPanels / 2 : V::kIntegerPanels;
  static constexpr int kTileTokens = V::kIntegerTokens;

  /// One slice of one token.
  struct Activations {
    std::uint32_t words[kSlice / 4];
    float scale;
    std::uint32_t seeds[kGroups];
    float sums[kGroups];  ///< Of the rounded values; what a bias multiplies.
  };

  /// One slice of one panel, decoded.
  struct Unpacked {
    typename Dot::Codes step_codes[kSlice / 4];
    F factors[Biased ? 2 * kGroups : kGroups];

    KEEL_INLINE typename Dot::Codes codes(int step) const { return step_codes[step]; }
    KEEL_INLINE F scale(int group) const { return factors[group]; }
    KEEL_INLINE F bias(int group) const { return factors[kGroups + group]; }

    template <class Source>
    KEEL_INLINE void fill(const Source& source, int slice) {
      KEEL_UNROLL for (int step = 0; step < kSlice / 4; ++step) step_codes[step] =
          source.codes(slice * kSlice / 4 + step);
      KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
        factors[group] = source.scale(slice * kGroups + group);
        if constexpr (Biased) factors[kGroups + group] = source.bias(slice * kGroups + group);
      }
    }
  };

  KEEL_INLINE static void prepare(const float* x, Activations& out) {
    constexpr int kVectors = kSlice / V::kLanes;
    // Compared as integers, NaN is the largest magnitude. So it reaches the scale, and the result.
    Ints<V> top{};
    KEEL_UNROLL for (int i = 0; i < kSlice; i += V::kLanes) top =
        larger(top, load_vector<Ints<V>>(x + i) & 0x7FFFFFFF);
    const float magnitude = as<float>(max_lanes<V>(top)[0]);
    const F factor = splat<F>(magnitude > 1e-36F ? 127 / magnitude : 0);
    out.scale = magnitude * (1.0F / 127);

    KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
      Words<V> sums{};
      KEEL_UNROLL for (int v = 0; v < kVectors / kGroups; ++v) {
        const int i = group * Group + v * V::kLanes;
        const F biased = V::fma(load_vector<F>(x + i), factor, splat<F>(kRoundingBias));
        const Words<V> rounded = as<Words<V>>(biased) - as<std::uint32_t>(kRoundingBias);
        V::store_bytes(&out.words[i / 4], rounded);
        sums += rounded;
      }
      sums = sum_lanes<V, 4>(sums);
      const int first_pairs = static_cast<std::int16_t>(sums[0] + sums[1]);
      const int last_pairs = static_cast<std::int16_t>(sums[2] + sums[3]);
      out.seeds[group] = Dot::seed(Offset, first_pairs, last_pairs);
      out.sums[group] = out.scale * static_cast<float>(first_pairs + last_pairs);
    }
  }

  /// Adds one slice of each panel, times that of each token, to `sums[token][panel]`.
  template <int Tokens, int Panels, class Source>
  KEEL_INLINE static void accumulate(const Source* weights, int slice, const Activations* x,
                                     F (*sums)[Panels]) {
    KEEL_UNROLL for (int group = 0; group < kGroups; ++group) {
      typename Dot::Sum dots[Tokens][Panels];
      KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) dots[t][p] =
            Dot::start(Offset != 0 ? x[t].seeds[group] : 0);
      }
      KEEL_UNROLL for (int step = group * kSteps; step < (group + 1) * kSteps; ++step) {
        typename Dot::Codes codes[Panels];
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) codes[p] = weights[p].codes(slice * kSlice / 4 + step);
        KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
          const auto four = splat<Words<V>>(x[t].words[step]);
          KEEL_UNROLL for (int p = 0; p < Panels; ++p) dots[t][p] = Dot::add(dots[t][p], codes[p], four);
        }
      }
      KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) {
          const F scale = weights[p].scale(slice * kGroups + group) * x[t].scale;
          F sum = V::fma(to_floats<V>(Dot::total(dots[t][p])), scale, sums[t][p]);
          if constexpr (Biased)
            sum = V::fma(weights[p].bias(slice * kGroups + group), splat<F>(x[t].sums[group]), sum);
          sums[t][p] = sum;
        }
      }
    }
  }
};

}  // namespace keel::kernels
