#pragma once

#include <type_traits>

#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/simd/vectors.h"
#include "tensor/half.h"

namespace keel::kernels {

/// One multiply-add in F32 per value.
template <class V>
struct SingleStep {
  using Scalar = float;
  using Vector = Floats<V>;
  static constexpr int kValues = 1;

  KEEL_INLINE static Scalar prepare(const float* x) { return *x; }
  KEEL_INLINE static Floats<V> add(Floats<V> sum, Vector weights, Vector x) {
    return V::fma(weights, x, sum);
  }
};

/// One instruction per pair of BF16 values, with the activations rounded to BF16.
template <class V>
struct Bf16PairStep {
  using Scalar = std::uint32_t;
  using Vector = Words<V>;
  static constexpr int kValues = 2;

  KEEL_INLINE static Scalar prepare(const float* x) {
    return f32_to_bf16(x[0]) | Scalar{f32_to_bf16(x[1])} << 16;
  }
  KEEL_INLINE static Floats<V> add(Floats<V> sum, Vector weights, Vector x) {
    return V::dot_bf16(sum, weights, x);
  }
};

/// The arithmetic of floats. A source of weights gives `values(step)` for a whole panel.
template <class V, class Step>
class FloatProduct {
  using F = Floats<V>;
  using Vector = typename Step::Vector;
  static constexpr int kSteps = kSlice / Step::kValues;

 public:
  static constexpr int kValues = kSlice;
  static constexpr int kParts = 8;
  static constexpr int kStreamPanels = 4;  // Each is one chain of dependent additions.
  static constexpr int kTilePanels = 2;
  static constexpr int kTileTokens = V::kFloatTokens;
  static constexpr int kPanelStreamTokens = kTileTokens;
  static constexpr int kStreamedTokens = smaller(kTileTokens, V::kStreamedTokens);

  struct Activations {
    typename Step::Scalar values[kSteps];
  };

  struct Unpacked {
    Vector step_values[kSteps];

    KEEL_INLINE Vector values(int step) const { return step_values[step]; }

    template <class Source>
    KEEL_INLINE void fill(const Source& source) {
      KEEL_UNROLL for (int step = 0; step < kSteps; ++step) step_values[step] = source.values(step);
    }
  };

  KEEL_INLINE static void prepare(const float* __restrict x, Activations& __restrict out) {
    for (int step = 0; step < kSteps; ++step, x += Step::kValues) out.values[step] = Step::prepare(x);
  }

  template <int Tokens, int Panels, class Source, class Pause>
  KEEL_INLINE static void accumulate(const Source* weights, const Activations* x, F (*sums)[Panels],
                                     Pause pause) {
    const auto add_step = [&](int step) KEEL_LAMBDA {
      Vector values[Panels];
      KEEL_UNROLL for (int p = 0; p < Panels; ++p) values[p] = weights[p].values(step);
      KEEL_UNROLL for (int t = 0; t < Tokens; ++t) {
        const auto factor = splat<Vector>(x[t].values[step]);
        KEEL_UNROLL for (int p = 0; p < Panels; ++p) sums[t][p] = Step::add(sums[t][p], values[p], factor);
      }
    };
    // A stream wants its prefetches spread out. A tile would outgrow the instruction cache.
    if constexpr (std::is_same_v<Source, Unpacked>) {
      pause(0);
#pragma GCC unroll 8
      for (int step = 0; step < kSteps; ++step) add_step(step);
    } else {
      KEEL_UNROLL for (int step = 0; step < kSteps; ++step) {
        if (step % (kSteps / kParts) == 0) pause(step / (kSteps / kParts));
        add_step(step);
      }
    }
  }
};

}  // namespace keel::kernels
