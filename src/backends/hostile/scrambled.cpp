#include "backends/hostile/scrambled.h"

#include <algorithm>

#include "backends/hostile/core.h"
#include "base/byte_order.h"
#include "base/checked.h"

namespace keel::hostile {

Scrambled::Geometry::Geometry(const Settings& settings, const TensorType& type)
    : canonical_bytes(type.bytes()),
      tile(101 + settings.draw(Choice::kLayout, type.row_bytes(), 900)),
      stride(tile + 1 + tile / 16),
      tiles(ceil_div(canonical_bytes, tile)),
      key((1 + settings.draw(Choice::kLayout, tile, 255)) * 0x0101010101010101) {}

Scrambled::Scrambled(const Geometry& geometry, HostBuffer memory)
    : Tiling(geometry.tile, geometry.canonical_bytes), geometry_(geometry), memory_(std::move(memory)) {
  poison();
}

void Scrambled::poison() { std::fill_n(memory_.mutable_data(), memory_.size(), kPoison); }

std::byte* Scrambled::place(std::size_t tile) const {
  return memory_.mutable_data() + (geometry_.tiles - 1 - tile) * geometry_.stride;
}

void Scrambled::flip(const std::byte* from, std::size_t size, std::byte* to) const {
  const std::uint64_t key = geometry_.key;
  std::size_t i = 0;
  for (; i + sizeof(key) <= size; i += sizeof(key)) store(to + i, load<std::uint64_t>(from + i) ^ key);
  for (; i < size; ++i) to[i] = from[i] ^ static_cast<std::byte>(key);
}

void Scrambled::pack(std::size_t tile, std::span<const std::byte> canonical) {
  const std::size_t head = canonical.size() / 3;
  const std::size_t tail = canonical.size() - head;
  flip(canonical.data(), head, place(tile) + tail);
  flip(canonical.data() + head, tail, place(tile));
}

void Scrambled::unpack(std::size_t tile, std::span<std::byte> canonical) const {
  const std::size_t head = canonical.size() / 3;
  const std::size_t tail = canonical.size() - head;
  flip(place(tile) + tail, head, canonical.data());
  flip(place(tile), tail, canonical.data() + head);
}

}  // namespace keel::hostile
