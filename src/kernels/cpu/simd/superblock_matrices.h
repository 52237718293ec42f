#pragma once

#include "kernels/cpu/simd/matmul.h"
#include "kernels/cpu/simd/superblock_product.h"

namespace keel::kernels {

/// A SuperblockProduct as a matrix unit wants it. Each code times its group's multiple is split into a high
/// and a low byte, so that a block's sums leave the unit once and not for every group.
template <class V, class Superblock>
struct FoldedProduct {
  using F = Floats<V>;
  using Dots = typename Superblock::Dots;
  static constexpr int kValues = Superblock::kValues;
  static constexpr int kSteps = kValues / 4;
  static constexpr int kBiases = Superblock::kBiased ? Superblock::kGroups : 1;
  static constexpr int kTilePanels = 2;
  static constexpr int kTileTokens = 2 * kMatrixRows;
  static constexpr int kPanelStreamTokens = 1;
  static constexpr int kStreamedTokens = 1;

  struct alignas(kCacheLine) Activations {
    std::uint32_t words[kSteps];
    struct {
      float sum;
    } groups[kBiases];
    float scale;
  };

  struct Factors {
    F block_scale;
    F biases[kBiases];

    KEEL_INLINE F scale() const { return block_scale; }
    KEEL_INLINE F bias(int group) const { return biases[group]; }
  };

  struct Unpacked {
    Shorts<V> high[kSteps];
    Shorts<V> low[kSteps];
    Factors factors;

    template <class Source>
    KEEL_INLINE void fill(const Source& source) {
      factors.block_scale = source.scale();
      KEEL_UNROLL for (int group = 0; group < Superblock::kGroups; ++group) {
        if constexpr (Superblock::kBiased) factors.biases[group] = source.bias(group);
        const auto word = as<Words<V>>(source.multiple(group));
        const auto multiple = as<Shorts<V>>(V::join_shorts(word, word));
        const Shorts<V> offset = multiple * Dots::kOffset;
        KEEL_UNROLL for (int step = group * Dots::kSteps; step < (group + 1) * Dots::kSteps; ++step) {
          const Shorts<V> even =
              V::multiply_bytes(source.codes(step), as<Words<V>>(multiple & 0xFF)) - offset;
          const Shorts<V> odd = V::multiply_bytes(source.codes(step), as<Words<V>>(multiple << 8)) - offset;
          high[step] = even >> 8 | (odd & 0xFF00);
          low[step] = (even & 0xFF) | odd << 8;
        }
      }
    }
  };

  KEEL_INLINE static void prepare(const float* x, Activations& out) {
    typename Superblock::Activations rounded;
    Superblock::prepare(x, rounded);
    KEEL_UNROLL for (int group = 0; group < Superblock::kGroups; ++group) {
      std::memcpy(out.words + group * Dots::kSteps, rounded.groups[group].words, Dots::kSize);
      if constexpr (Superblock::kBiased) out.groups[group].sum = rounded.groups[group].sum;
    }
    out.scale = rounded.scale;
  }
};

/// While the matrix unit multiplies one panel with a tile of tokens, the vectors scale the one before.
template <class V, class Superblock>
class SuperblockMatrices : public TileLayout<FoldedProduct<V, Superblock>> {
  using F = Floats<V>;
  using Unit = typename V::Matrices;
  using Product = FoldedProduct<V, Superblock>;
  using Activations = typename Product::Activations;
  using Unpacked = typename Product::Unpacked;
  static constexpr int kPanels = Product::kTilePanels;
  static constexpr int kTokens = Product::kTileTokens;
  static constexpr int kParts = Product::kSteps / kMatrixRows;
  static_assert(TileLayout<Product>::kChunkBlocks == 1);

  // The registers. Each half of the tokens has its X, and sums with the high and the low bytes.
  static constexpr int kSums = 0, kX = 4, kHigh = 6, kLow = 7;
  using ByteSums = Ints<V>[kTokens][2];

  template <int Half>
  KEEL_INLINE static void multiply_half(const Activations* x, int part) {
    constexpr int kFirst = kSums + 2 * Half;
    if (part == 0) Unit::template zero<kFirst>(), Unit::template zero<kFirst + 1>();
    Unit::template load<kX + Half>(x[Half * kMatrixRows].words + part * kMatrixRows, sizeof(Activations));
    Unit::template dot_signed_bytes<kFirst, kX + Half, kHigh>();
    Unit::template dot_unsigned_bytes<kFirst + 1, kX + Half, kLow>();
  }

  template <int Half>
  KEEL_INLINE static void store_half(ByteSums& sums) {
    Unit::template store<kSums + 2 * Half>(&sums[Half * kMatrixRows][0], sizeof(sums[0]));
    Unit::template store<kSums + 2 * Half + 1>(&sums[Half * kMatrixRows][1], sizeof(sums[0]));
  }

  /// Tokens [begin, end) of one panel, whose sums are in `sums` from its first.
  KEEL_INLINE static void scale(const TileWork<V, Product>& work, int panel, std::int64_t begin,
                                std::int64_t end, const Ints<V> (*sums)[2]) {
    const typename Product::Factors factors = work.weights[panel].factors;
    for (std::int64_t token = begin; token < end; ++token, ++sums) {
      const Ints<V> total[1][1] = {{(*sums)[0] * 256 + (*sums)[1]}};
      F sum[1][1] = {{work.earlier != nullptr ? work.earlier[token][panel] : F{}}};
      Superblock::add_scaled(total, &factors, work.x + token, sum);
      store_vector(work.out + token * work.out_stride + panel * V::kLanes, sum[0][0]);
    }
  }

 public:
  static constexpr std::int64_t kPatchRows = 64;
  static constexpr int kPausesPerBlock = kPanels * kParts;

  [[gnu::noinline]] static void multiply(const TileWork<V, Product> work, LookAhead<kPanels>& look_ahead) {
    constexpr std::int64_t kPartTokens = kTokens / kParts;
    ByteSums sums;
    std::int64_t unscaled = 0;  // The tokens in `sums`, which are of the other panel.
    std::int64_t unscaled_end = 0;
    for (std::int64_t first = 0; first < work.tokens; first += kTokens) {
      const bool both_halves = work.tokens - first > kMatrixRows;
      for (int panel = 0; panel < kPanels; ++panel) {
        for (int part = 0; part < kParts; ++part) {
          Unit::template load<kHigh>(work.weights[panel].high + part * kMatrixRows, sizeof(F));
          Unit::template load<kLow>(work.weights[panel].low + part * kMatrixRows, sizeof(F));
          multiply_half<0>(work.x + first, part);
          if (both_halves) multiply_half<1>(work.x + first, part);
          look_ahead.advance();
          const std::int64_t begin = unscaled + part * kPartTokens;
          scale(work, 1 - panel, begin, smaller(begin + kPartTokens, unscaled_end),
                sums + part * kPartTokens);
        }
        store_half<0>(sums);
        if (both_halves) store_half<1>(sums);
        unscaled = first;
        unscaled_end = smaller(first + kTokens, work.tokens);
      }
    }
    scale(work, kPanels - 1, unscaled, unscaled_end, sums);
  }
};

/// Below this, folding the weights takes longer than the matrix unit saves.
inline constexpr std::int64_t kFewestFoldedTokens = 32;

template <class V, class Superblock>
void prepare_superblocks(const float* row, std::int64_t depth, std::int64_t token, std::int64_t tokens,
                         std::byte* activations) {
  const auto prepare = tokens < kFewestFoldedTokens ? Tiles<V, Superblock>::prepare
                                                    : SuperblockMatrices<V, Superblock>::prepare;
  prepare(row, depth, token, tokens, activations);
}

/// Matmul for a superblock's decoder, on the matrix unit or the vectors. Both sum a block exactly
/// and scale it alike, so they give the same bits.
template <class V, class Decoder>
class SuperblockMatMul {
  using Product = typename Decoder::Product;
  static constexpr const MatMulKernels& kFew = MatMul<V, Decoder>::kKernels;
  using Many = MatMul<V, Decoder, SuperblockMatrices<V, Product>>;

  static void multiply(const MatMulWork& work) {
    if (work.tokens < kFewestFoldedTokens) return kFew.multiply(work);
    const typename V::Matrices in_use;
    Many::multiply_batch(work);
  }

 public:
  static constexpr MatMulKernels kKernels = {
      .prepare = prepare_superblocks<V, Product>,
      .block_values = Product::kValues,
      .prepared_block_bytes =
          larger(kFew.prepared_block_bytes, sizeof(typename FoldedProduct<V, Product>::Activations)),
      .spare_blocks = kMatrixRows,
      .multiply = multiply,
      .scratch_bytes = larger(kFew.scratch_bytes, Many::kScratchBytes),
      .streams = kFew.streams,
      .rows_per_tile = kFew.rows_per_tile};
};

}  // namespace keel::kernels
