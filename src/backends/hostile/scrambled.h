#pragma once

#include "backends/hostile/settings.h"
#include "keel/device/tiling.h"

namespace keel::hostile {

/// A layout in which no byte has its canonical place or value. Tiles, which ignore rows and blocks,
/// lie in reverse order with poison between them; each is rotated, and its bits are flipped by a key.
class Scrambled final : public backend::Tiling {
 public:
  struct Geometry {
    Geometry(const Settings& settings, const TensorType& type);
    std::size_t stored_bytes() const { return tiles * stride; }

    std::size_t canonical_bytes;
    std::size_t tile;
    std::size_t stride;
    std::size_t tiles;
    std::uint64_t key;
  };

  /// Holds poison until it is written. `memory` has the geometry's `stored_bytes`.
  Scrambled(const Geometry& geometry, HostBuffer memory);
  Scrambled(const Scrambled&) = delete;
  Scrambled& operator=(const Scrambled&) = delete;
  ~Scrambled() override { poison(); }

 private:
  void pack(std::size_t tile, std::span<const std::byte> canonical) override;
  void unpack(std::size_t tile, std::span<std::byte> canonical) const override;
  std::byte* place(std::size_t tile) const;
  void flip(const std::byte* from, std::size_t size, std::byte* to) const;
  void poison();

  Geometry geometry_;
  HostBuffer memory_;
};

}  // namespace keel::hostile
