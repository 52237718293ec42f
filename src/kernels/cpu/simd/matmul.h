#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/unpacked_matmul.h"

namespace keel::kernels {

template <class Decoder>
concept IsFixedPoint = Decoder::kIsFixedPoint;

/// Matmul for any decoder. A few tokens stream the weights through the decoder, so that the arithmetic hides
/// behind the memory's time. More tokens unpack a chunk of a few panels into L1 and pass every tile of tokens
/// over it. Both go through the same `accumulate`, block by block in order, so they give the same bits.
template <class V, class Decoder, class Tile = Tiles<V, typename Decoder::Product>>
class MatMul {
  using F = Floats<V>;
  using Product = typename Decoder::Product;
  using Layout = typename Tile::Layout;
  using Activations = typename Product::Activations;
  using Unpacking = UnpackedMatMul<V, Product, Tile>;

  static constexpr bool kUnpacksFirst = requires(Decoder decoder, typename Layout::Unpacked out) {
    decoder.unpack(out);
  };
  /// Fewer for large blocks, so that about 4 KiB are on their way at a time.
  static constexpr int kStreams =
      smaller<int>(Product::kStreamPanels, larger<int>(4096 / Decoder::kBytes, 1));
  /// Several tokens read fewer streams, and so must look further ahead in each.
  static constexpr std::size_t kBusyLookAhead = 2048;

  /// Deals a block's cache lines out among its parts.
  KEEL_INLINE static std::size_t line_of(std::size_t part) {
    return (part * Decoder::kBytes / Product::kParts + kCacheLine - 1) / kCacheLine * kCacheLine;
  }

  static void unpack(const std::byte* __restrict place, std::int64_t first, std::int64_t count,
                     typename Layout::Unpacked* __restrict out) {
    for (std::int64_t block = 0; block < count; ++block, place += Decoder::kBytes, out += Layout::kPanels) {
      Decoder decoder;
      decoder.open(place, first + block);
      if constexpr (kUnpacksFirst) {
        decoder.unpack(*out);
      } else {
        out->fill(decoder);
      }
    }
  }

  static constexpr int streams_for(std::int64_t tokens) {
    if (kUnpacksFirst) return 1;
    if (tokens == 1) return kStreams;
    return tokens <= smaller(Layout::kStreamedTokens, Product::kPanelStreamTokens) ? Layout::kPanels : 1;
  }

  static void multiply(const MatMulWork& work) {
    if (work.tokens > Layout::kStreamedTokens) return multiply_batch(work);
    with_constant<Layout::kStreamedTokens>(work.tokens, [&](auto tokens) {
      if constexpr (kUnpacksFirst) {
        Unpacking::template stream<tokens()>(work, {Decoder::kBytes, unpack});
      } else {
        stream<tokens()>(work);
      }
    });
  }

 public:
  /// A stream goes on where it stopped in the part before, so a thread reads a few long runs of memory.
  template <int Tokens>
  [[gnu::noinline]] static void stream(const MatMulWork& work) {
    constexpr int kPanels = streams_for(Tokens);
    // A block is not read in order, so the distance counts from its end.
    constexpr std::size_t kDistance =
        Decoder::kBytes + (V::kLookAhead + (Tokens > 1 ? kBusyLookAhead : 0)) / kPanels;
    const auto* x = reinterpret_cast<const Activations*>(work.activations);
    const std::int64_t blocks = Unpacking::blocks_of(work);
    const std::int64_t share = ((work.rows - 1) / (kPanels * V::kLanes) + 1) * V::kLanes;
    for (std::int64_t row = work.begin / kPanels; row * kPanels < work.end; row += V::kLanes) {
      const std::byte* places[kPanels];
      KEEL_UNROLL for (int p = 0; p < kPanels; ++p) places[p] =
          Unpacking::find(work, Decoder::kBytes, row + p * share, 0);
      F sums[Tokens][kPanels] = {};
      for (std::int64_t block = 0; block < blocks; ++block) {
        Decoder decoders[kPanels];
        KEEL_UNROLL for (int p = 0; p < kPanels; ++p) decoders[p].open(places[p], block);
        Product::template accumulate<Tokens, kPanels>(
            decoders, x + block * Tokens, sums, [&](int part) KEEL_LAMBDA {
              asm volatile("");  // The compiler would gather a block's prefetches into one burst.
              KEEL_UNROLL for (const std::byte* place : places) prefetch<V::kLookAheadInto>(
                  place, kDistance + line_of(part), line_of(part + 1) - line_of(part));
            });
        KEEL_UNROLL for (const std::byte*& place : places) place += Decoder::kBytes;
      }
      for_tile<Tokens, kPanels>([&](int t, int p) KEEL_LAMBDA {
        const std::int64_t left = work.rows - (row + p * share);
        if (left > 0) store_first<V>(work.out + t * work.out_stride + row + p * share, sums[t][p], left);
      });
    }
  }

  static constexpr std::size_t kScratchBytes = Unpacking::kScratchBytes;

  static void multiply_batch(const MatMulWork& work) { Unpacking::multiply(work, {Decoder::kBytes, unpack}); }

  static constexpr MatMulKernels kKernels = {.prepare = Layout::prepare,
                                             .block_values = Product::kValues,
                                             .prepared_block_bytes = sizeof(typename Layout::Activations),
                                             .spare_blocks = 0,
                                             .multiply = multiply,
                                             .scratch_bytes = kScratchBytes,
                                             .streams = streams_for,
                                             .rows_per_tile = Unpacking::kTileRows,
                                             .is_fixed_point = IsFixedPoint<Decoder>};
};

}  // namespace keel::kernels
