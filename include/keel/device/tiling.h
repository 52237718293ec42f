#pragma once

#include <cstddef>
#include <span>

namespace keel::backend {

/// A helper for layouts that rearrange a tensor one tile at a time, where a tile is a fixed-size run of
/// canonical bytes. It turns a read or write of any byte range into calls that pack and unpack whole tiles.
class Tiling {
 public:
  /// The last tile is shorter if `tile_bytes` does not divide `total_bytes`.
  Tiling(std::size_t tile_bytes, std::size_t total_bytes)
      : tile_bytes_(tile_bytes), total_bytes_(total_bytes) {}
  virtual ~Tiling() = default;

  /// These two calls touch no host byte outside the span. To write part of a tile, `write_tiles` unpacks the
  /// tile, patches it and packs it again.
  void write_tiles(std::size_t offset, std::span<const std::byte> bytes);
  void read_tiles(std::size_t offset, std::span<std::byte> bytes) const;

  std::size_t tile_bytes() const { return tile_bytes_; }

 protected:
  /// These two calls convert one tile to and from the device's layout. The span holds the whole tile's
  /// canonical bytes.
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
