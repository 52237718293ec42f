#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/panel_layout.h"
#include "kernels/cpu/simd/vectors.h"

// Matmul for any decoder. One token streams the weights through the decoder. Several tokens unpack
// a chunk of a few panels into L1 and pass every tile of tokens over it. Both go through the same
// `accumulate`, slice by slice in order, so they give the same bits.

namespace keel::kernels {

/// What depends only on the arithmetic, and is shared by the types that have the same.
template <class V, class Product>
struct Tiles {
  using F = Floats<V>;
  using Activations = typename Product::Activations;
  using Unpacked = typename Product::Unpacked;
  static constexpr int kPanels = Product::kTilePanels;
  static constexpr int kTokens = Product::kTileTokens;
  /// About 20 KiB of unpacked weights, in whole blocks.
  static constexpr std::int64_t kChunkSlices = [] {
    constexpr std::size_t kFitting = (std::size_t{20} << 10) / (kPanels * sizeof(Unpacked));
    return larger<std::int64_t>(kFitting / Product::kBlockSlices, 1) * Product::kBlockSlices;
  }();

  /// Activations lie in the order in which they are read: [chunk][tile][slice][token].
  KEEL_INLINE static std::int64_t tile_start(std::int64_t chunk_start, std::int64_t chunk_slices,
                                             std::int64_t first_token, std::int64_t tokens) {
    return chunk_start * tokens + first_token * chunk_slices;
  }

  static void prepare(const float* row, std::int64_t depth, std::int64_t token, std::int64_t tokens,
                      std::byte* activations) {
    const std::int64_t slices = (depth + kSlice - 1) / kSlice;
    const std::int64_t first_token = token - token % kTokens;
    const std::int64_t width = smaller<std::int64_t>(kTokens, tokens - first_token);
    for (std::int64_t start = 0; start < slices; start += kChunkSlices) {
      const std::int64_t count = smaller(kChunkSlices, slices - start);
      auto* out = reinterpret_cast<Activations*>(activations) +
                  tile_start(start, count, first_token, tokens) + token % kTokens;
      for (std::int64_t i = 0; i < count; ++i) {
        const std::int64_t done = (start + i) * kSlice;
        const float* values = row + done;
        float padded[kSlice];
        if (depth - done < kSlice) {
          for (int k = 0; k < kSlice; ++k) padded[k] = k < depth - done ? values[k] : 0;
          values = padded;
        }
        Product::prepare(values, out[i * width]);
      }
    }
  }

  template <int Tokens>
  [[gnu::noinline]] static void multiply(const Unpacked* __restrict weights, const Activations* __restrict x,
                                         std::int64_t slices, F (*__restrict sums)[kPanels]) {
    F local[Tokens][kPanels];
    KEEL_UNROLL for (int i = 0; i < Tokens * kPanels; ++i) local[i / kPanels][i % kPanels] =
        sums[i / kPanels][i % kPanels];
    for (std::int64_t slice = 0; slice < slices; ++slice) {
      Product::template accumulate<Tokens, kPanels>(weights + slice * kPanels, 0, x + slice * Tokens, local);
    }
    KEEL_UNROLL for (int i = 0; i < Tokens * kPanels; ++i) sums[i / kPanels][i % kPanels] =
        local[i / kPanels][i % kPanels];
  }
};

template <class V, class Decoder>
class MatMul {
  using F = Floats<V>;
  using Product = typename Decoder::Product;
  using Tile = Tiles<V, Product>;
  using Activations = typename Product::Activations;

  static constexpr int kStreams = Product::kStreamPanels;
  static constexpr int kStreamRows = kStreams * V::kLanes;
  static constexpr int kTileRows = Tile::kPanels * V::kLanes;
  /// The sums of a block of rows and tokens stay in L2, beside one chunk of its activations.
  static constexpr std::int64_t kBlockRows = 64;
  static constexpr std::int64_t kBlockTokens = 288;

  struct Scratch {
    typename Product::Unpacked weights[Tile::kChunkSlices][Tile::kPanels];
    F sums[kBlockRows / kTileRows][kBlockTokens][Tile::kPanels];
  };
  static_assert(sizeof(Scratch) <= kKernelScratchBytes);
  static_assert(Tile::kChunkSlices % Decoder::kSlices == 0 && kBlockRows % kTileRows == 0 &&
                kBlockTokens % Tile::kTokens == 0);

  /// Finds the blocks of the panel that holds a row. Rows beyond the last repeat its panel.
  class Panels {
   public:
    explicit Panels(const MatMulWork& work) : work_(work), slices_((work.depth + kSlice - 1) / kSlice) {}
    std::int64_t slices() const { return slices_; }
    const std::byte* at(std::int64_t row, std::int64_t slice) const {
      const std::int64_t panel = smaller(row, work_.rows - 1) / V::kLanes;
      return work_.panels +
             static_cast<std::size_t>((panel * slices_ + slice) / Decoder::kSlices) * Decoder::kBytes;
    }

   private:
    const MatMulWork& work_;
    std::int64_t slices_;
  };

  template <int Count>
  KEEL_INLINE static void store_sums(const F (&sums)[Count], const MatMulWork& work, std::int64_t token,
                                     std::int64_t row) {
    float* out = work.out + token * work.out_stride + row;
    if (work.rows - row >= Count * V::kLanes) {
      KEEL_UNROLL for (std::int64_t p = 0; p < Count; ++p) store_vector(out + p * V::kLanes, sums[p]);
      return;
    }
    F copy[Count];  // Leaves `sums` free to live in registers.
    KEEL_UNROLL for (int p = 0; p < Count; ++p) copy[p] = sums[p];
    std::memcpy(out, copy, static_cast<std::size_t>(work.rows - row) * sizeof(float));
  }

  /// Deals a block's cache lines out among its slices.
  KEEL_INLINE static std::size_t line_of(std::size_t slice) {
    return (slice * Decoder::kBytes / Decoder::kSlices + kCacheLine - 1) / kCacheLine * kCacheLine;
  }

  /// Each stream has a share of the panels to itself, so that it reads one long run of memory.
  static void stream(const MatMulWork& work) {
    // A block is not read in order, so the distance counts from its end.
    constexpr std::size_t kLookAhead = Decoder::kBytes + 4096 / kStreams;
    const Panels panels(work);
    const auto* x = reinterpret_cast<const Activations*>(work.activations);
    const std::int64_t share = (work.rows + kStreamRows - 1) / kStreamRows * V::kLanes;
    for (std::int64_t row = 0; row < share; row += V::kLanes) {
      Decoder decoders[kStreams];
      KEEL_UNROLL for (int p = 0; p < kStreams; ++p) decoders[p].block = panels.at(row + p * share, 0);
      F sums[1][kStreams] = {};
      for (std::int64_t first = 0; first < panels.slices(); first += Decoder::kSlices) {
        KEEL_UNROLL for (int slice = 0; slice < Decoder::kSlices; ++slice) {
          KEEL_UNROLL for (const Decoder& decoder : decoders)
              prefetch(decoder.block, kLookAhead + line_of(slice), line_of(slice + 1) - line_of(slice));
          Product::template accumulate<1, kStreams>(decoders, slice, x + first + slice, sums);
          // Ends the slice here. The compiler would gather a block's prefetches into one burst.
          KEEL_UNROLL for (F& sum : sums[0]) sum = V::pinned(sum);
          asm volatile("");
        }
        KEEL_UNROLL for (Decoder& decoder : decoders) decoder.block += Decoder::kBytes;
      }
      KEEL_UNROLL for (int p = 0; p < kStreams; ++p) {
        const F one[] = {sums[0][p]};
        if (row + p * share < work.rows) store_sums(one, work, 0, row + p * share);
      }
    }
  }

  [[gnu::noinline]] static void unpack(const std::byte* __restrict block, std::int64_t slices,
                                       typename Product::Unpacked* __restrict out) {
    for (std::int64_t first = 0; first < slices; first += Decoder::kSlices, block += Decoder::kBytes) {
      Decoder decoder;
      decoder.block = block;
      KEEL_UNROLL for (int slice = 0; slice < Decoder::kSlices; ++slice) out[(first + slice) * Tile::kPanels]
          .fill(decoder, slice);
    }
  }

  static void multiply_block(const MatMulWork& work, std::int64_t first_row, std::int64_t rows,
                             std::int64_t first_token, std::int64_t tokens) {
    constexpr std::size_t kChunkBytes = Tile::kChunkSlices / Decoder::kSlices * Decoder::kBytes;
    const Panels panels(work);
    auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
    const std::int64_t groups = (rows + kTileRows - 1) / kTileRows;
    const auto tiles = static_cast<std::size_t>((tokens + Tile::kTokens - 1) / Tile::kTokens);
    const std::size_t prefetch_bytes = (kChunkBytes / kCacheLine / tiles + 1) * kCacheLine;
    for (std::int64_t g = 0; g < groups; ++g)
      std::memset(scratch.sums[g], 0, static_cast<std::size_t>(tokens) * sizeof(scratch.sums[g][0]));

    for (std::int64_t start = 0; start < panels.slices(); start += Tile::kChunkSlices) {
      const std::int64_t slices = smaller(Tile::kChunkSlices, panels.slices() - start);
      for (std::int64_t g = 0; g < groups; ++g) {
        // The chunk that is unpacked after this one arrives from memory while the tiles run.
        const bool same_chunk = g + 1 < groups;
        const bool same_block = same_chunk || start + slices < panels.slices();
        const std::int64_t next_row = first_row + (same_chunk || !same_block ? (g + 1) * kTileRows : 0);
        const std::int64_t next_start = same_chunk ? start : (same_block ? start + slices : 0);
        const std::byte* next[Tile::kPanels];
        for (int p = 0; p < Tile::kPanels; ++p) {
          unpack(panels.at(first_row + g * kTileRows + p * V::kLanes, start), slices, &scratch.weights[0][p]);
          next[p] = panels.at(next_row + p * V::kLanes, next_start);
        }
        std::size_t fetched = 0;
        for (std::int64_t t = 0; t < tokens; t += Tile::kTokens, fetched += prefetch_bytes) {
          for (int p = 0; p < Tile::kPanels && fetched < kChunkBytes; ++p)
            prefetch(next[p], fetched, prefetch_bytes);
          const auto* x = reinterpret_cast<const Activations*>(work.activations) +
                          Tile::tile_start(start, slices, first_token + t, work.tokens);
          with_constant<Tile::kTokens>(tokens - t, [&](auto width) {
            Tile::template multiply<width()>(scratch.weights[0], x, slices, scratch.sums[g] + t);
          });
        }
      }
    }
    for (std::int64_t t = 0; t < tokens; ++t) {
      for (std::int64_t g = 0; g < groups; ++g)
        store_sums(scratch.sums[g][t], work, first_token + t, first_row + g * kTileRows);
    }
  }

  static void multiply(const MatMulWork& work) {
    if (work.tokens == 1) return stream(work);
    const std::int64_t tiles = (work.tokens + Tile::kTokens - 1) / Tile::kTokens;
    const std::int64_t blocks = (work.tokens + kBlockTokens - 1) / kBlockTokens;
    const std::int64_t block_tokens = (tiles + blocks - 1) / blocks * Tile::kTokens;
    for (std::int64_t row = 0; row < work.rows; row += kBlockRows) {
      for (std::int64_t token = 0; token < work.tokens; token += block_tokens) {
        multiply_block(work, row, smaller(kBlockRows, work.rows - row), token,
                       smaller(block_tokens, work.tokens - token));
      }
    }
  }

 public:
  static constexpr MatMulKernels kKernels = {Tile::prepare, sizeof(Activations), multiply, kStreamRows,
                                             kTileRows};
};

}  // namespace keel::kernels
