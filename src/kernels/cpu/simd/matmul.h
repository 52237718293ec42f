#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/tiles.h"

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

  /// Fewer for large blocks, so that about 4 KiB are on their way at a time.
  static constexpr int kStreams =
      smaller<int>(Product::kStreamPanels, larger<int>(4096 / Decoder::kBytes, 1));
  /// Several tokens read fewer streams, and so must look further ahead in each.
  static constexpr std::size_t kBusyLookAhead = 2048;
  static constexpr int kTileRows = Layout::kPanels * V::kLanes;
  /// The sums of a patch of rows and tokens stay in L2, beside one chunk of its activations.
  static constexpr std::int64_t kPatchRows = Tile::kPatchRows;
  static constexpr std::int64_t kPatchTokens = 288;

  struct Scratch {
    typename Layout::Unpacked weights[Layout::kChunkBlocks][Layout::kPanels];
    F sums[kPatchRows / kTileRows][kPatchTokens][Layout::kPanels];
  };
  static_assert(kPatchRows % kTileRows == 0 && kPatchTokens % Layout::kTokens == 0);

  KEEL_INLINE static std::int64_t blocks_of(const MatMulWork& work) {
    return (work.depth + Product::kValues - 1) / Product::kValues;
  }

  /// A block of the panel that holds `row`. Rows beyond the last repeat its panel.
  KEEL_INLINE static const std::byte* find(const MatMulWork& work, std::int64_t row, std::int64_t block) {
    const std::int64_t panel = smaller(row, work.rows - 1) / V::kLanes;
    return work.panels + static_cast<std::size_t>(panel * blocks_of(work) + block) * Decoder::kBytes;
  }

  /// Deals a block's cache lines out among its parts.
  KEEL_INLINE static std::size_t line_of(std::size_t part) {
    return (part * Decoder::kBytes / Product::kParts + kCacheLine - 1) / kCacheLine * kCacheLine;
  }

  [[gnu::noinline]] static void unpack(const std::byte* __restrict place, std::int64_t blocks,
                                       typename Layout::Unpacked* __restrict out) {
    for (std::int64_t block = 0; block < blocks; ++block, place += Decoder::kBytes) {
      Decoder decoder;
      decoder.open(place);
      out[block * Layout::kPanels].fill(decoder);
    }
  }

  /// Rows or tokens [begin, end).
  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };

  /// For the chunk that is unpacked after the one at `row` and `start`, spread over `pauses` pauses.
  KEEL_INLINE static LookAhead<Layout::kPanels> look_ahead(const MatMulWork& work, Range rows,
                                                           std::int64_t row, std::int64_t start,
                                                           std::int64_t pauses) {
    row += kTileRows;
    if (row >= rows.end) {
      start += Layout::kChunkBlocks;
      row = start < blocks_of(work) ? rows.begin : rows.end;
      start = start < blocks_of(work) ? start : 0;
    }
    LookAhead<Layout::kPanels> ahead;
    KEEL_UNROLL for (int p = 0; p < Layout::kPanels; ++p) ahead.next[p] =
        find(work, row + p * V::kLanes, start);
    ahead.bytes =
        static_cast<std::size_t>(smaller(Layout::kChunkBlocks, blocks_of(work) - start)) * Decoder::kBytes;
    const std::size_t lines = (ahead.bytes - 1) / kCacheLine / static_cast<std::size_t>(pauses) + 1;
    ahead.stride = larger(lines * kCacheLine, LookAhead<Layout::kPanels>::kLeastStride);
    return ahead;
  }

  static void multiply_patch(const MatMulWork& work, Range rows, Range tokens) {
    auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
    const std::int64_t tiles = (tokens.end - tokens.begin + Layout::kTokens - 1) / Layout::kTokens;
    for (std::int64_t start = 0; start < blocks_of(work); start += Layout::kChunkBlocks) {
      const std::int64_t blocks = smaller(Layout::kChunkBlocks, blocks_of(work) - start);
      const bool last_chunk = start + blocks == blocks_of(work);
      for (std::int64_t row = rows.begin; row < rows.end; row += kTileRows) {
        for (int p = 0; p < Layout::kPanels; ++p)
          unpack(find(work, row + p * V::kLanes, start), blocks, &scratch.weights[0][p]);
        auto ahead = look_ahead(work, rows, row, start, tiles * blocks * Tile::kPausesPerBlock);
        auto* const kept = scratch.sums[(row - rows.begin) / kTileRows];
        const bool direct = last_chunk && row + kTileRows <= rows.end;
        Tile::multiply(
            {.weights = scratch.weights[0],
             .x = reinterpret_cast<const typename Layout::Activations*>(work.activations) +
                  Layout::tile_start(start, blocks, tokens.begin, work.tokens),
             .blocks = blocks,
             .tokens = tokens.end - tokens.begin,
             .earlier = start > 0 ? kept : nullptr,
             .out = direct ? work.out + tokens.begin * work.rows + row : reinterpret_cast<float*>(kept),
             .out_stride = direct ? work.rows : kTileRows},
            ahead);
        for (std::int64_t token = tokens.begin; last_chunk && !direct && token < tokens.end; ++token) {
          std::memcpy(work.out + token * work.rows + row, kept[token - tokens.begin],
                      static_cast<std::size_t>(rows.end - row) * sizeof(float));
        }
      }
    }
  }

  static constexpr int streams_for(std::int64_t tokens) {
    if (tokens == 1) return kStreams;
    return tokens <= smaller(Layout::kStreamedTokens, Product::kPanelStreamTokens) ? Layout::kPanels : 1;
  }

  static void multiply(const MatMulWork& work) {
    if (work.tokens > Layout::kStreamedTokens) return multiply_batch(work);
    with_constant<Layout::kStreamedTokens>(work.tokens, [&](auto tokens) { stream<tokens()>(work); });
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
    const std::int64_t blocks = blocks_of(work);
    const std::int64_t share = ((work.rows - 1) / (kPanels * V::kLanes) + 1) * V::kLanes;
    for (std::int64_t row = work.begin / kPanels; row * kPanels < work.end; row += V::kLanes) {
      const std::byte* places[kPanels];
      KEEL_UNROLL for (int p = 0; p < kPanels; ++p) places[p] = find(work, row + p * share, 0);
      F sums[Tokens][kPanels] = {};
      for (std::int64_t block = 0; block < blocks; ++block) {
        Decoder decoders[kPanels];
        KEEL_UNROLL for (int p = 0; p < kPanels; ++p) decoders[p].open(places[p]);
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
        if (left > 0) store_first<V>(work.out + t * work.rows + row + p * share, sums[t][p], left);
      });
    }
  }

  static constexpr std::size_t kScratchBytes = sizeof(Scratch);

  static void multiply_batch(const MatMulWork& work) {
    const std::int64_t tiles = (work.tokens + Layout::kTokens - 1) / Layout::kTokens;
    const std::int64_t patches = (work.tokens + kPatchTokens - 1) / kPatchTokens;
    const std::int64_t patch_tokens = (tiles + patches - 1) / patches * Layout::kTokens;
    for (std::int64_t row = work.begin; row < work.end; row += kPatchRows) {
      for (std::int64_t token = 0; token < work.tokens; token += patch_tokens) {
        multiply_patch(work, {row, smaller(row + kPatchRows, work.end)},
                       {token, smaller(token + patch_tokens, work.tokens)});
      }
    }
  }

  static constexpr MatMulKernels kKernels = {.prepare = Layout::prepare,
                                             .block_values = Product::kValues,
                                             .prepared_block_bytes = sizeof(typename Layout::Activations),
                                             .spare_blocks = 0,
                                             .multiply = multiply,
                                             .scratch_bytes = kScratchBytes,
                                             .streams = streams_for,
                                             .rows_per_tile = kTileRows,
                                             .is_fixed_point = IsFixedPoint<Decoder>};
};

}  // namespace keel::kernels
