#pragma once

#include "kernels/cpu/kernel_table.h"
#include "kernels/cpu/simd/tiles.h"

namespace keel::kernels {

/// The loops that unpack weights into L1 before they multiply them. All types with one product share them.
template <class V, class Product, class Tile>
class UnpackedMatMul {
  using F = Floats<V>;
  using Layout = typename Tile::Layout;

 public:
  /// All that the loops know of a type.
  struct Format {
    std::size_t block_bytes;  ///< Of a whole panel.
    /// Unpacks `count` blocks of one panel, from its block number `first` on, `Layout::kPanels` apart.
    void (*unpack)(const std::byte* place, std::int64_t first, std::int64_t count,
                   typename Layout::Unpacked* out);
  };

  static constexpr int kTileRows = Layout::kPanels * V::kLanes;

  KEEL_INLINE static std::int64_t blocks_of(const MatMulWork& work) {
    return (work.depth + Product::kValues - 1) / Product::kValues;
  }

  /// A block of the panel that holds `row`. Rows beyond the last repeat its panel.
  KEEL_INLINE static const std::byte* find(const MatMulWork& work, std::size_t block_bytes, std::int64_t row,
                                           std::int64_t block) {
    const std::int64_t panel = smaller(row, work.rows - 1) / V::kLanes;
    return work.panels + static_cast<std::size_t>(panel * blocks_of(work) + block) * block_bytes;
  }

  /// Unpacks a chunk of a few panels, and passes every tile of tokens over it.
  [[gnu::noinline]] static void multiply(const MatMulWork& work, Format format) {
    const std::int64_t tiles = (work.tokens + Layout::kTokens - 1) / Layout::kTokens;
    const std::int64_t patches = (work.tokens + kPatchTokens - 1) / kPatchTokens;
    const std::int64_t patch_tokens = (tiles + patches - 1) / patches * Layout::kTokens;
    for (std::int64_t row = work.begin; row < work.end; row += kPatchRows) {
      for (std::int64_t token = 0; token < work.tokens; token += patch_tokens) {
        multiply_patch(work, format, {row, smaller(row + kPatchRows, work.end)},
                       {token, smaller(token + patch_tokens, work.tokens)});
      }
    }
  }

  /// For a few tokens: reads one panel after the other, and multiplies each block as soon as it is unpacked.
  template <int Tokens>
  [[gnu::noinline]] static void stream(const MatMulWork& work, Format format) {
    constexpr std::size_t kDistance = 4096;
    const auto* x = reinterpret_cast<const typename Product::Activations*>(work.activations);
    const std::size_t share = format.block_bytes / Product::kParts;
    for (std::int64_t row = work.begin; row < work.end; row += V::kLanes) {
      const std::byte* place = find(work, format.block_bytes, row, 0);
      F sums[Tokens][1] = {};
      for (std::int64_t block = 0; block < blocks_of(work); ++block, place += format.block_bytes) {
        typename Product::Unpacked weights;
        format.unpack(place, block, 1, &weights);
        Product::template accumulate<Tokens, 1>(
            &weights, x + block * Tokens, sums,
            [&](int part) KEEL_LAMBDA { prefetch(place, kDistance + part * share, share); });
      }
      KEEL_UNROLL for (int t = 0; t < Tokens; ++t)
          store_first<V>(work.out + t * work.out_stride + row, sums[t][0], work.rows - row);
    }
  }

 private:
  /// The sums of a patch of rows and tokens stay in L2, beside one chunk of its activations.
  static constexpr std::int64_t kPatchRows = Tile::kPatchRows;
  static constexpr std::int64_t kPatchTokens = 288;

  struct Scratch {
    typename Layout::Unpacked weights[Layout::kChunkBlocks][Layout::kPanels];
    F sums[kPatchRows / kTileRows][kPatchTokens][Layout::kPanels];
  };
  static_assert(kPatchRows % kTileRows == 0 && kPatchTokens % Layout::kTokens == 0);

  /// Rows or tokens [begin, end).
  struct Range {
    std::int64_t begin;
    std::int64_t end;
  };

  /// For the chunk that is unpacked after the one at `row` and `start`, spread over `pauses` pauses.
  KEEL_INLINE static LookAhead<Layout::kPanels> look_ahead(const MatMulWork& work, Format format, Range rows,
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
        find(work, format.block_bytes, row + p * V::kLanes, start);
    ahead.bytes =
        static_cast<std::size_t>(smaller(Layout::kChunkBlocks, blocks_of(work) - start)) * format.block_bytes;
    const std::size_t lines = (ahead.bytes - 1) / kCacheLine / static_cast<std::size_t>(pauses) + 1;
    ahead.stride = larger(lines * kCacheLine, LookAhead<Layout::kPanels>::kLeastStride);
    return ahead;
  }

  static void multiply_patch(const MatMulWork& work, Format format, Range rows, Range tokens) {
    auto& scratch = *reinterpret_cast<Scratch*>(work.scratch);
    const std::int64_t tiles = (tokens.end - tokens.begin + Layout::kTokens - 1) / Layout::kTokens;
    for (std::int64_t start = 0; start < blocks_of(work); start += Layout::kChunkBlocks) {
      const std::int64_t blocks = smaller(Layout::kChunkBlocks, blocks_of(work) - start);
      const bool last_chunk = start + blocks == blocks_of(work);
      for (std::int64_t row = rows.begin; row < rows.end; row += kTileRows) {
        for (int p = 0; p < Layout::kPanels; ++p)
          format.unpack(find(work, format.block_bytes, row + p * V::kLanes, start), start, blocks,
                        &scratch.weights[0][p]);
        auto ahead = look_ahead(work, format, rows, row, start, tiles * blocks * Tile::kPausesPerBlock);
        auto* const kept = scratch.sums[(row - rows.begin) / kTileRows];
        const bool direct = last_chunk && row + kTileRows <= rows.end;
        Tile::multiply(
            {.weights = scratch.weights[0],
             .x = reinterpret_cast<const typename Layout::Activations*>(work.activations) +
                  Layout::tile_start(start, blocks, tokens.begin, work.tokens),
             .blocks = blocks,
             .tokens = tokens.end - tokens.begin,
             .earlier = start > 0 ? kept : nullptr,
             .out = direct ? work.out + tokens.begin * work.out_stride + row : reinterpret_cast<float*>(kept),
             .out_stride = direct ? work.out_stride : kTileRows},
            ahead);
        for (std::int64_t token = tokens.begin; last_chunk && !direct && token < tokens.end; ++token) {
          std::memcpy(work.out + token * work.out_stride + row, kept[token - tokens.begin],
                      static_cast<std::size_t>(rows.end - row) * sizeof(float));
        }
      }
    }
  }

 public:
  static constexpr std::size_t kScratchBytes = sizeof(Scratch);
};

}  // namespace keel::kernels
