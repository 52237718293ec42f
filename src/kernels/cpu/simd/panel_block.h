#pragma once

#include "kernels/cpu/simd/vectors.h"

namespace keel::kernels {

/// The base of the decoders, of which each weight type has one. A decoder reads a block of a panel (see
/// PanelLayout) by the byte offsets of the canonical block, and is a source of weights for its `Product`.
/// Every index is a constant once the loops are unrolled.
template <class V, class ProductType, int Bytes>
struct PanelBlock {
  using Product = ProductType;
  static constexpr std::size_t kBytes = std::size_t{Bytes} * V::kLanes;

  const std::byte* block;

  KEEL_INLINE void open(const std::byte* start) { block = start; }
  KEEL_INLINE const std::byte* at(int offset) const { return block + std::ptrdiff_t{offset} * V::kLanes; }
  KEEL_INLINE Floats<V> half(int offset) const { return V::load_f16(at(offset)); }
  KEEL_INLINE Words<V> word(int offset) const { return V::load_words(at(offset)); }
};

}  // namespace keel::kernels
