#pragma once

#include "kernels/cpu/simd/vectors.h"

// A Product is one kind of arithmetic, which several weight types may share. It has
//
//   kValues      the values of a row in a block
//   Activations  one block of one token, as `prepare(floats, out)` leaves it
//   Unpacked     one block of one panel, which `fill(decoder)` makes a faster source of the same weights
//   accumulate   adds one block of each panel, times that of each token, to `sums[token][panel]`; it calls
//                `pause(part)` before each of its kParts parts
//
// and the sizes that suit it. One token streams kStreamPanels panels. Up to kPanelStreamTokens stream
// kTilePanels, and up to kStreamedTokens stream one. More tokens take tiles of kTilePanels by kTileTokens.

namespace keel::kernels {

/// Brings the next weights from memory, a few lines at a time: a burst would stall the arithmetic.
template <int Panels>
struct LookAhead {
  /// A pause that fetches just this much needs no loop.
  static constexpr std::size_t kLeastStride = 2 * kCacheLine;

  const std::byte* next[Panels];
  std::size_t bytes;  ///< Of each panel.
  std::size_t stride;
  std::size_t done = 0;

  KEEL_INLINE void advance() {
    if (done >= bytes) return;
    KEEL_UNROLL for (const std::byte* start : next) prefetch(start, done, kLeastStride);
    if (stride > kLeastStride) [[unlikely]] {
      KEEL_UNROLL for (const std::byte* start : next)
          prefetch(start, done + kLeastStride, stride - kLeastStride);
    }
    done += stride;
  }
};

/// A chunk of unpacked weights, in L1, times consecutive tokens that start a tile.
template <class V, class Product>
struct TileWork {
  const typename Product::Unpacked* weights;  ///< [block][panel]
  const typename Product::Activations* x;
  std::int64_t blocks;
  std::int64_t tokens;
  const Floats<V> (*earlier)[Product::kTilePanels];  ///< The sums to add to; null for zeros.
  float* out;                                        ///< A row for each token. May be `earlier`.
  std::int64_t out_stride;
};

/// How weights are cut into chunks and tokens into tiles.
template <class Product>
struct TileLayout {
  using Layout = TileLayout;
  using Activations = typename Product::Activations;
  using Unpacked = typename Product::Unpacked;
  static constexpr int kPanels = Product::kTilePanels;
  static constexpr int kTokens = Product::kTileTokens;
  static constexpr int kStreamedTokens = Product::kStreamedTokens;
  static constexpr std::int64_t kChunkBlocks =
      larger<std::int64_t>((std::size_t{20} << 10) / (kPanels * sizeof(Unpacked)), 1);

  /// Activations lie in the order in which they are read: [chunk][tile][block][token]. Tokens that stream are
  /// one tile.
  KEEL_INLINE static std::int64_t tile_start(std::int64_t chunk_start, std::int64_t chunk_blocks,
                                             std::int64_t first_token, std::int64_t tokens) {
    return chunk_start * tokens + first_token * chunk_blocks;
  }

  static void prepare(const float* row, std::int64_t depth, std::int64_t token, std::int64_t tokens,
                      std::byte* activations) {
    constexpr int kValues = Product::kValues;
    const std::int64_t blocks = (depth + kValues - 1) / kValues;
    const std::int64_t first_token = tokens <= kStreamedTokens ? 0 : token - token % kTokens;
    const std::int64_t width =
        tokens <= kStreamedTokens ? tokens : smaller<std::int64_t>(kTokens, tokens - first_token);
    for (std::int64_t start = 0; start < blocks; start += kChunkBlocks) {
      const std::int64_t count = smaller(kChunkBlocks, blocks - start);
      auto* out = reinterpret_cast<Activations*>(activations) +
                  tile_start(start, count, first_token, tokens) + token - first_token;
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t done = (start + i) * kValues;
        const float* values = row + done;
        float padded[kValues];
        if (depth - done < kValues) {
          for (int k = 0; k < kValues; ++k) padded[k] = k < depth - done ? values[k] : 0;
          values = padded;
        }
        Product::prepare(values, out[i * width]);
      }
    }
  }
};

/// Multiplies with tiles of sums in the vector registers.
template <class V, class Product>
class Tiles : public TileLayout<Product> {
  using F = Floats<V>;
  using Activations = typename Product::Activations;
  using Unpacked = typename Product::Unpacked;
  static constexpr int kPanels = Product::kTilePanels;
  static constexpr int kTokens = Product::kTileTokens;

  template <int Tokens>
  [[gnu::noinline]] static void multiply_tile(const Unpacked* weights, const Activations* x,
                                              std::int64_t blocks, const F (*earlier)[kPanels], float* out,
                                              std::int64_t out_stride, LookAhead<kPanels>& look_ahead) {
    F sums[Tokens][kPanels];
    for_tile<Tokens, kPanels>([&](int t, int p) KEEL_LAMBDA { sums[t][p] = earlier ? earlier[t][p] : F{}; });
    LookAhead<kPanels> ahead = look_ahead;  // A copy can stay in registers.
    const auto fetch = [&](int part) KEEL_LAMBDA {
      if (part % (Product::kParts / kPausesPerBlock) == 0) ahead.advance();
    };
    for (std::int64_t block = 0; block < blocks; ++block) {
      Product::template accumulate<Tokens, kPanels>(weights + block * kPanels, x + block * Tokens, sums,
                                                    fetch);
    }
    look_ahead.done = ahead.done;
    for_tile<Tokens, kPanels>([&](std::int64_t t, std::int64_t p) KEEL_LAMBDA {
      store_vector(out + t * out_stride + p * V::kLanes, sums[t][p]);
    });
  }

 public:
  static constexpr std::int64_t kPatchRows = 64;
  static constexpr int kPausesPerBlock = Product::kValues / 32;

  KEEL_INLINE static void multiply(const TileWork<V, Product>& work, LookAhead<kPanels>& look_ahead) {
    for (std::int64_t token = 0; token < work.tokens; token += kTokens) {
      with_constant<kTokens>(work.tokens - token, [&](auto width) {
        multiply_tile<width()>(work.weights, work.x + token * work.blocks, work.blocks,
                               work.earlier != nullptr ? work.earlier + token : nullptr,
                               work.out + token * work.out_stride, work.out_stride, look_ahead);
      });
    }
  }
};

}  // namespace keel::kernels
