#include "keel/device/tiling.h"

#include <algorithm>
#include <vector>

namespace keel::backend {

Tiling::Piece Tiling::first_piece(std::size_t offset, std::size_t size) const {
  const std::size_t tile = offset / tile_bytes_;
  const std::size_t tile_size = std::min(tile_bytes_, total_bytes_ - tile * tile_bytes_);
  const std::size_t within = offset % tile_bytes_;
  return {tile, tile_size, within, std::min(size, tile_size - within)};
}

void Tiling::write_tiles(std::size_t offset, std::span<const std::byte> bytes) {
  while (!bytes.empty()) {
    const Piece piece = first_piece(offset, bytes.size());
    if (piece.size == piece.tile_size) {
      pack(piece.tile, bytes.first(piece.size));
    } else {
      std::vector<std::byte> whole(piece.tile_size);
      unpack(piece.tile, whole);
      std::copy_n(bytes.data(), piece.size, whole.data() + piece.offset);
      pack(piece.tile, whole);
    }
    offset += piece.size;
    bytes = bytes.subspan(piece.size);
  }
}

void Tiling::read_tiles(std::size_t offset, std::span<std::byte> bytes) const {
  while (!bytes.empty()) {
    const Piece piece = first_piece(offset, bytes.size());
    if (piece.size == piece.tile_size) {
      unpack(piece.tile, bytes.first(piece.size));
    } else {
      std::vector<std::byte> whole(piece.tile_size);
      unpack(piece.tile, whole);
      std::copy_n(whole.data() + piece.offset, piece.size, bytes.data());
    }
    offset += piece.size;
    bytes = bytes.subspan(piece.size);
  }
}

}  // namespace keel::backend
