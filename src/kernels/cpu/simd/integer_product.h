#pragma once

#include <type_traits>

#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/simd/byte_dot.h"

namespace keel::kernels {

/// The arithmetic of every block type, whose values are scale * (code - Offset) + bias, with one scale
/// and bias per `Group` values. Activations are rounded to integers with one scale per group.
///
/// A source of weights gives, for a whole panel, `codes(step)` for values 4 * step to 4 * step + 3,
/// `scale(group)` and, if `Biased`, `bias(group)`.
template <class V, int Group, int Offset, bool Biased>
class IntegerProduct {
  using F = Floats<V>;
  static constexpr int kGroups = kSlice / Group;
  static constexpr int kSteps = Group / 4;
  static constexpr bool kFitsPairs = Offset * kSteps <= 128;
  static constexpr bool kCodesAreSigned = V::kByteDot == ByteDot::kSigned && Offset == 128;
  static constexpr int kSeededOffset = kCodesAreSigned ? 0 : Offset;

 public:
  using Dot = std::conditional_t<V::kByteDot == ByteDot::kNone,
                                 std::conditional_t<kFitsPairs, PairDot<V>, ShortDot<V>>,
                                 std::conditional_t<kCodesAreSigned, SignedQuadDot<V>, QuadDot<V>>>;

  static constexpr int kBlockSlices = 8;  ///< Of the largest block.
  static constexpr int kStreamPanels = V::kIntegerStreams;
  static constexpr int kTilePanels = V::kIntegerPanels;
  static constexpr int kTileTokens = V::kIntegerTokens;

  /// One slice of one token.
  struct Activations {
    std::uint32_t words[kSlice / 4 * Dot::kWords];
    float scales[kGroups];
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
    KEEL_UNROLL for (int group = 0; group < kGroups; ++group, x += Group) {
      // Compared as integers, NaN is the largest magnitude. So it reaches the scale, and the result.
      Ints<V> top{};
      KEEL_UNROLL for (int i = 0; i < Group; i += V::kLanes) top =
          larger(top, load_vector<Ints<V>>(x + i) & 0x7FFFFFFF);
      const float magnitude = as<float>(max_lanes<V>(top)[0]);
      const F factor = splat<F>(magnitude > 1e-33F ? Dot::kLargest / magnitude : 0);
      out.scales[group] = magnitude * (1 / Dot::kLargest);

      Words<V> sums{};
      KEEL_UNROLL for (int i = 0; i < Group; i += V::kLanes) {
        const F biased = V::fma(load_vector<F>(x + i), factor, splat<F>(kRoundingBias));
        const Words<V> rounded = as<Words<V>>(biased) - as<std::uint32_t>(kRoundingBias);
        Dot::store(out.words + (group * Group + i) / 4 * Dot::kWords, rounded);
        sums += rounded;
      }
      sums = sum_lanes<V, 4>(sums);
      out.seeds[group] = Dot::seed(kSeededOffset, sums[0] + sums[1], sums[2] + sums[3]);
      out.sums[group] =
          out.scales[group] * static_cast<float>(static_cast<int>(sums[0] + sums[1] + sums[2] + sums[3]));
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
            Dot::start(kSeededOffset != 0 ? x[t].seeds[group] : 0);
      }
      KEEL_UNROLL for (int step = group * kSteps; step < (group + 1) * kSteps; ++step) {
        typename Dot::Codes codes[Panels];
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) codes[p] = weights[p].codes(slice * kSlice / 4 + step);
        KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
          const std::uint32_t* four = x[t].words + step * Dot::kWords;
          KEEL_UNROLL for (int p = 0; p < Panels; ++p) dots[t][p] = Dot::add(dots[t][p], codes[p], four);
        }
      }
      KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) {
          const F scale = weights[p].scale(slice * kGroups + group) * x[t].scales[group];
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
