#pragma once

#include <cstddef>
#include <span>

namespace keel::backend {

/// A layout that rearranges a tensor one tile at a time, where a tile is a run of canonical bytes.
/// Turns reads and writes of any byte range into whole tiles.
class Tiling {
 public:
  /// The last tile may be short.
  Tiling(std::size_t tile_bytes, std::size_t total_bytes)
      : tile_bytes_(tile_bytes), total_bytes_(total_bytes) {}
  virtual ~Tiling() = default;

  /// Touches no host byte outside the span: a tile that is only partly covered is unpacked, patched
  /// and packed again.
  void write_tiles(std::size_t offset, std::span<const std::byte> bytes);
  void read_tiles(std::size_t offset, std::span<std::byte> bytes) const;

  std::size_t tile_bytes() const { return tile_bytes_; }

 protected:
  /// The span is the whole tile.
  virtual void pack(std::size_t tile, std::span<const std::byte> canonical) = 0;
  virtual void unpack(std::size_t tile, std::span<std::byte> canonical) const = 0;

 private:
  /// The part of a byte range that lies in its first tile.
  struct Piece {
    std::size_t tile;
    std::size_t tile_size;
    std::size_t offset;
    std::size_t size;
  };
  Piece first_piece(std::size_t offset, std::size_t size) const;

  std::size_t tile_bytes_;
  std::size_t total_bytes_;
};

}  // namespace keel::backend
