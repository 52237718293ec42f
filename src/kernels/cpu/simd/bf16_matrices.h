#pragma once

#include "kernels/cpu/simd/float_product.h"
#include "kernels/cpu/simd/matmul.h"
#include "kernels/cpu/simd/panel_block.h"

namespace keel::kernels {

/// BF16 times BF16, rounded as the matrix unit does: a block's even and odd values are summed apart, then
/// together, and only then added to the sum. A block of a panel is one matrix as it stands.
template <class V>
struct Bf16MatrixProduct : FloatProduct<V, Bf16PairStep<V>> {
  using F = Floats<V>;
  using Base = FloatProduct<V, Bf16PairStep<V>>;
  static constexpr int kTileTokens = 2 * kMatrixRows;
  static constexpr int kPanelStreamTokens = 1;
  static constexpr int kStreamedTokens = 1;

  template <int Tokens, int Panels, class Source, class Pause>
  KEEL_INLINE static void accumulate(const Source* weights, const typename Base::Activations* x,
                                     F (*sums)[Panels], Pause pause) {
    static_assert(Tokens == 1);
    constexpr int kPartSteps = kMatrixRows / Base::kParts;
    F even[Panels] = {};
    F odd[Panels] = {};
    KEEL_UNROLL for (int step = 0; step < kMatrixRows; ++step) {
      if (step % kPartSteps == 0) pause(step / kPartSteps);
      const auto factors = splat<Words<V>>(x->values[step]);
      KEEL_UNROLL for (int p = 0; p < Panels; ++p) {
        const Words<V> pair = weights[p].values(step);
        even[p] = V::fma(as<F>(pair << 16), as<F>(factors << 16), even[p]);
        odd[p] = V::fma(as<F>(pair & 0xFFFF0000U), as<F>(factors & 0xFFFF0000U), odd[p]);
      }
    }
    KEEL_UNROLL for (int p = 0; p < Panels; ++p) sums[0][p] += even[p] + odd[p];
  }
};

/// The sums of two panels and two halves of a tile of tokens stay in the matrix unit for a whole chunk.
template <class V>
class Bf16Matrices : public TileLayout<Bf16MatrixProduct<V>> {
  using F = Floats<V>;
  using Unit = typename V::Matrices;
  using Product = Bf16MatrixProduct<V>;
  using Activations = typename Product::Activations;
  static constexpr int kPanels = Product::kTilePanels;
  static constexpr int kTokens = Product::kTileTokens;

  static constexpr int kSums = 0, kX = 4, kWeights = 6;  // The first of their registers.

  template <int Half>
  KEEL_INLINE static void start_half(const TileWork<V, Product>& work, std::int64_t first) {
    constexpr int kFirst = kSums + 2 * Half;
    if (work.earlier == nullptr) return Unit::template zero<kFirst>(), Unit::template zero<kFirst + 1>();
    const auto& sums = work.earlier[first + Half * kMatrixRows];
    Unit::template load<kFirst>(&sums[0], sizeof(sums));
    Unit::template load<kFirst + 1>(&sums[1], sizeof(sums));
  }

  template <int Half>
  KEEL_INLINE static void multiply_half(const Activations* x) {
    Unit::template load<kX + Half>(x + Half * kMatrixRows, sizeof(Activations));
    Unit::template dot_bf16<kSums + 2 * Half, kX + Half, kWeights>();
    Unit::template dot_bf16<kSums + 2 * Half + 1, kX + Half, kWeights + 1>();
  }

  template <int Half>
  KEEL_INLINE static void store_half(const TileWork<V, Product>& work, std::int64_t first) {
    const auto store = [](float* out, std::int64_t stride) KEEL_LAMBDA {
      Unit::template store<kSums + 2 * Half>(out, static_cast<std::size_t>(stride) * sizeof(float));
      Unit::template store<kSums + 2 * Half + 1>(out + V::kLanes,
                                                 static_cast<std::size_t>(stride) * sizeof(float));
    };
    const std::int64_t begin = first + Half * kMatrixRows;
    if (begin + kMatrixRows <= work.tokens) return store(work.out + begin * work.out_stride, work.out_stride);
    alignas(F) float all[kMatrixRows][kPanels * V::kLanes];
    store(all[0], kPanels * V::kLanes);
    for (std::int64_t token = begin; token < work.tokens; ++token)
      std::memcpy(work.out + token * work.out_stride, all[token - begin], sizeof(all[0]));
  }

 public:
  static constexpr std::int64_t kPatchRows = 256;  // With fewer, it waits for activations from L3.
  static constexpr int kPausesPerBlock = 1;

  [[gnu::noinline]] static void multiply(const TileWork<V, Product> work, LookAhead<kPanels>& look_ahead) {
    for (std::int64_t first = 0; first < work.tokens; first += kTokens) {
      const std::int64_t width = smaller<std::int64_t>(kTokens, work.tokens - first);
      const bool both_halves = width > kMatrixRows;
      start_half<0>(work, first);
      if (both_halves) start_half<1>(work, first);
      for (std::int64_t block = 0; block < work.blocks; ++block) {
        const Activations* x = work.x + first * work.blocks + block * width;
        Unit::template load<kWeights>(work.weights + block * kPanels, sizeof(F));
        Unit::template load<kWeights + 1>(work.weights + block * kPanels + 1, sizeof(F));
        multiply_half<0>(x);
        if (both_halves) multiply_half<1>(x);
        look_ahead.advance();
      }
      store_half<0>(work, first);
      if (both_halves) store_half<1>(work, first);
    }
  }
};

/// Matmul for BF16 weights: one token on the vectors, and more on the matrix unit.
template <class V>
class Bf16MatMul {
  struct Decoder : PanelBlock<V, Bf16MatrixProduct<V>, 2 * kSlice> {
    KEEL_INLINE auto values(int step) const { return this->word(4 * step); }
  };
  using Loops = MatMul<V, Decoder, Bf16Matrices<V>>;

  static void multiply(const MatMulWork& work) {
    if (work.tokens == 1) {
      const typename V::NoSubnormals flushing;
      return Loops::template stream<1>(work);
    }
    const typename V::Matrices in_use;
    Loops::multiply_batch(work);
  }

 public:
  static constexpr MatMulKernels kKernels = [] {
    MatMulKernels kernels = Loops::kKernels;
    kernels.spare_blocks = kMatrixRows;
    kernels.multiply = multiply;
    return kernels;
  }();
};

}  // namespace keel::kernels
