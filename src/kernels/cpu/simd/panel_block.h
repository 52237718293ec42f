#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// The base of the decoders, of which each weight type has one. A decoder reads a block of a panel (see
/// PanelLayout) by the byte offsets of the canonical block, and is a source of weights for its `Product`.
/// Every index is a constant once the loops are unrolled.
///
/// A block of the type may hold several of the product's. Each of those `Slices` counts for an equal share of
/// the bytes, so that the loops need not know.
template <class V, class ProductType, int Bytes, int Slices = 1>
struct PanelBlock {
  using Product = ProductType;
  static constexpr std::size_t kBytes = std::size_t{Bytes} * V::kLanes / Slices;

  const std::byte* block;
  int slice;

  /// `number` counts the product's blocks along the row.
  KEEL_INLINE void open(const std::byte* start, std::int64_t number) {
    slice = static_cast<int>(static_cast<std::uint64_t>(number) % Slices);
    block = start - slice * kBytes;
  }
  KEEL_INLINE const std::byte* at(int offset) const { return block + std::ptrdiff_t{offset} * V::kLanes; }
  KEEL_INLINE Floats<V> half(int offset) const { return V::load_f16(at(offset)); }
  KEEL_INLINE Words<V> word(int offset) const { return V::load_words(at(offset)); }
};

}  // namespace keel::kernels
