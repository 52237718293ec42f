#pragma once

#include <type_traits>

#include "kernels/cpu/segment_layout.h"
#include "kernels/cpu/simd/vectors.h"

// Readers of one strip of a segment (see SegmentLayout), one for each type of cache. A strip of keys
// starts at slot `first` and runs along the head; one of values starts at position `first` and runs along
// the slots. `for_each(begin, end, step)` calls `step(i, low, high)` in order, with two vectors of floats.

namespace keel::kernels {

inline constexpr std::size_t kStripLookAhead = 2048;

/// F16 (std::uint16_t) or float.
template <class V, class Element, SegmentLayout::Kind Role>
class FloatStrip {
 public:
  KEEL_INLINE FloatStrip(const std::byte* segment, std::int64_t head_size, std::int64_t first)
      : elements_(reinterpret_cast<const Element*>(segment) +
                  first * (Role == SegmentLayout::Kind::kKeys ? head_size : kSegmentSlots)) {}

  template <class Step>
  KEEL_INLINE void for_each(std::int64_t begin, std::int64_t end, Step step) const {
#pragma GCC unroll 2
    for (std::int64_t i = begin; i < end; ++i) {
      const Element* pair = elements_ + i * 2 * V::kLanes;
      prefetch(reinterpret_cast<const std::byte*>(pair), kStripLookAhead, 1);
      step(i, load(pair), load(pair + V::kLanes));
    }
  }

 private:
  KEEL_INLINE static Floats<V> load(const Element* source) {
    if constexpr (sizeof(Element) == 2) {
      return V::load_f16(source);
    } else {
      return load_vector<Floats<V>>(source);
    }
  }

  const Element* elements_;
};

/// Q8_0. A code times its scale is exact in a float.
template <class V, SegmentLayout::Kind Role>
class CodedStrip {
  using F = Floats<V>;
  static constexpr bool kKeys = Role == SegmentLayout::Kind::kKeys;
  static constexpr int kWidth = 2 * V::kLanes;
  /// The steps that one load of scales serves.
  static constexpr int kRun = kKeys ? kCodedBlock : kWidth;

 public:
  KEEL_INLINE CodedStrip(const std::byte* segment, std::int64_t head_size, std::int64_t first)
      : codes_(segment + first * (kKeys ? head_size : kSegmentSlots)),
        scales_(reinterpret_cast<const std::uint16_t*>(segment + kSegmentSlots * head_size) +
                (kKeys ? first * (head_size / kCodedBlock) : first / kCodedBlock * kWidth)),
        scale_stride_(kKeys ? kWidth : head_size / kCodedBlock * kWidth) {}

  template <class Step>
  KEEL_INLINE void for_each(std::int64_t begin, std::int64_t end, Step step) const {
    for (std::int64_t run = begin / kRun; run * kRun < end; ++run) {
      const F low = V::load_f16(scales_ + run * scale_stride_);
      const F high = V::load_f16(scales_ + run * scale_stride_ + V::kLanes);
      float of_slot[kWidth];
      store_vector(of_slot, low);
      store_vector(of_slot + V::kLanes, high);
      const std::int64_t last = smaller(end, (run + 1) * kRun);
      for (std::int64_t i = larger(begin, run * kRun); i < last; ++i) {
        const std::byte* pair = codes_ + i * kWidth;
        prefetch(pair, kStripLookAhead, 1);
        const F scale = kKeys ? low : splat<F>(of_slot[i - run * kRun]);
        step(i, to_floats<V>(V::load_i8(pair)) * scale,
             to_floats<V>(V::load_i8(pair + V::kLanes)) * (kKeys ? high : scale));
      }
    }
  }

 private:
  const std::byte* codes_;
  const std::uint16_t* scales_;
  std::int64_t scale_stride_;
};

/// Calls `body` with the std::type_identity of the reader for F32, F16 or Q8_0.
template <class V, SegmentLayout::Kind Role, class Body>
KEEL_INLINE void with_strip(DType dtype, Body body) {
  if (dtype == DType::kF16) return body(std::type_identity<FloatStrip<V, std::uint16_t, Role>>());
  if (dtype == DType::kQ8_0) return body(std::type_identity<CodedStrip<V, Role>>());
  body(std::type_identity<FloatStrip<V, float, Role>>());
}

}  // namespace keel::kernels
