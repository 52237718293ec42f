#include "backends/zdnn/tile_shape.h"

#include <algorithm>

#include "base/checked.h"

namespace keel::zdnn {
namespace {

constexpr std::int64_t kPageRows = 32;
constexpr std::int64_t kPageColumns = 64;
/// These two bound the memory in which a tile is transposed, and that of a run.
constexpr std::uint64_t kMostPages = 8192;
constexpr std::int64_t kMostTokens = 512;

/// Along an axis of `size` that is cut into tiles, each padded to whole pages.
std::size_t pages_along(std::int64_t size, std::int64_t tile, std::int64_t page) {
  return size / tile * ceil_div(tile, page) + ceil_div(size % tile, page);
}

}  // namespace

std::size_t stick_bytes(std::int64_t rows, std::int64_t columns) {
  return ceil_div(rows, kPageRows) * ceil_div(columns, kPageColumns) * kPageBytes;
}

TileShape TileShape::choose(const Limits& limits, const Shape& weight) {
  const auto pages = static_cast<std::int64_t>(std::min(limits.bytes / kPageBytes, kMostPages));
  TileShape tile;
  tile.depth = std::min({weight[1], limits.rows, limits.columns, pages * kPageRows});
  tile.width = std::min({weight[0], limits.columns, pages / ceil_div(tile.depth, kPageRows) * kPageColumns});
  const std::int64_t pages_across = ceil_div(std::max(tile.depth, tile.width), kPageColumns);
  tile.tokens = std::min({kMostTokens, limits.rows, pages / pages_across * kPageRows});
  return tile;
}

std::size_t TileShape::weight_bytes(const Shape& weight) const {
  const std::size_t tiles = ceil_div(weight[0], width) * ceil_div(weight[1], depth);
  return (pages_along(weight[0], width, kPageColumns) * pages_along(weight[1], depth, kPageRows) + tiles) *
         kPageBytes;
}

}  // namespace keel::zdnn
