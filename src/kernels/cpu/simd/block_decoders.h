#pragma once

#include <bit>

#include "kernels/cpu/simd/integer_product.h"
#include "kernels/cpu/simd/panel_block.h"
#include "kernels/cpu/simd/superblock_product.h"
#include "tensor/codebooks.h"
#include "tensor/traits.h"

namespace keel::kernels {

/// Each block type specializes this template, on the base SmallBlock or Superblock. `codes(step)` returns the
/// unsigned codes of values 4 * step to 4 * step + 3, one in each byte. The base's product names the other
/// functions that a decoder needs. If the codes take many instructions, the decoder has `unpack(out)`
/// instead.
template <class V, DType Type>
struct BlockDecoder {
  static_assert(sizeof(V) == 0, "This weight type has no CPU decoder. Specialize BlockDecoder for it.");
};

/// Extracts packed codes from a block of `Type`.
template <class V, DType Type, class Product>
struct CodedBlock : PanelBlock<V, Product, traits_of(Type).info.block_bytes,
                               traits_of(Type).info.block_size / Product::kValues> {
  static_assert(traits_of(Type).info.block_size % Product::kValues == 0,
                "This product is for another block size");

  using W = Words<V>;

  /// Takes the `index`-th group of `width` bits from each of four bytes, and moves it to bit `to` of its
  /// byte.
  KEEL_INLINE W bits(int offset, int width, int index, int to = 0) const {
    const int from = width * index;
    const W moved = from >= to ? this->word(offset) >> (from - to) : this->word(offset) << (to - from);
    return moved & (((1U << width) - 1) << to) * 0x01010101U;
  }
  /// Values 0 to 15 are the low nibbles of 16 bytes, and 16 to 31 the high ones.
  KEEL_INLINE W nibbles(int offset, int step) const { return bits(offset + 4 * (step % 4), 4, step / 4); }
  /// K-quants: each run of 32 bytes holds 8 / width runs of 32 values, lowest bits first.
  KEEL_INLINE W plane(int offset, int width, int step, int to = 0) const {
    const int runs = 8 / width;
    return bits(offset + 32 * (step / 8 / runs) + 4 * (step % 8), width, step / 8 % runs, to);
  }

  KEEL_INLINE static W byte(W bytes, int index) { return bytes >> (8 * index) & 0xFF; }
  /// For each of a lane's four bytes, one bit of `bits`: from bit 4 * step on. It stays where it is in its
  /// byte.
  KEEL_INLINE static Bytes<V> four_bits_apart(W bits, int step) {
    const Bytes<V> copies = step < 2   ? copy_byte<0>(bits)
                            : step < 4 ? copy_byte<1>(bits)
                            : step < 6 ? copy_byte<2>(bits)
                                       : copy_byte<3>(bits);
    return copies & as<Bytes<V>>(splat<W>(0x08040201U << (4 * (step % 2))));
  }
  KEEL_INLINE static auto as_multiple(W integers) { return Product::Dot::multiple(integers); }
  KEEL_INLINE static auto split(W codes) { return Product::Dot::split(codes); }

 private:
  /// Fills each lane with one of its bytes.
  template <int Index>
  KEEL_INLINE static Bytes<V> copy_byte(W words) {
    constexpr int kPlace = std::endian::native == std::endian::little ? Index : 3 - Index;
    return [&]<int... Byte>(std::integer_sequence<int, Byte...> /*bytes*/) KEEL_LAMBDA {
      return __builtin_shufflevector(as<Bytes<V>>(words), as<Bytes<V>>(words), (Byte / 4 * 4 + kPlace)...);
    }
    (std::make_integer_sequence<int, 4 * V::kLanes>());
  }
};

/// A block of 32 values, or of several slices of 32. Each `Group` activations share a scale, `Offset` is the
/// code that stands for zero, and a `Biased` decoder has a `bias` to add to its values.
template <class V, DType Type, int Group, int Offset, bool Biased>
using SmallBlock = CodedBlock<V, Type, IntegerProduct<V, ByteGroupDots<V, Group, Offset>, Biased>>;

/// A block of 256 values, in which each `Group` values have an integer `multiple` of the block's scale.
template <class V, DType Type, int Group, int Offset, bool Biased>
using Superblock = CodedBlock<V, Type, SuperblockProduct<V, ByteGroupDots<V, Group, Offset>, Biased>>;

/// Looks nibbles up in a codebook of signed values, and adds `Offset` to make unsigned codes of them.
template <const std::int8_t (&Values)[16], int Offset, class V>
KEEL_INLINE Words<V> look_up(Words<V> nibbles) {
  using Table = std::uint8_t __attribute__((vector_size(16)));
  return V::look_up(load_vector<Table>(Values) + static_cast<std::uint8_t>(Offset), nibbles);
}

template <class V>
struct BlockDecoder<V, DType::kQ4_0> : SmallBlock<V, DType::kQ4_0, 32, 8, false> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(2, step); }
  KEEL_INLINE auto scale() const { return this->half(0); }
};

template <class V>
struct BlockDecoder<V, DType::kQ4_1> : SmallBlock<V, DType::kQ4_1, 32, 0, true> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(4, step); }
  KEEL_INLINE auto scale() const { return this->half(0); }
  KEEL_INLINE auto bias() const { return this->half(2); }
};

template <class V>
struct BlockDecoder<V, DType::kQ5_0> : SmallBlock<V, DType::kQ5_0, 32, 16, false> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(6, step) | this->bits(2, 1, step, 4); }
  KEEL_INLINE auto scale() const { return this->half(0); }
};

/// Five-bit codes are centred so that their sums fit 16 bits, and the bias makes up for it.
template <class V>
struct BlockDecoder<V, DType::kQ5_1> : SmallBlock<V, DType::kQ5_1, 32, 16, true> {
  KEEL_INLINE auto codes(int step) const { return this->nibbles(8, step) | this->bits(4, 1, step, 4); }
  KEEL_INLINE auto scale() const { return this->half(0); }
  KEEL_INLINE auto bias() const { return V::fma(scale(), splat<Floats<V>>(16.0F), this->half(2)); }
};

/// Where activations are rounded to 8 bits, each 16 of them get a scale. With one for 32, their rounding
/// error would outweigh that of these weights.
template <class V>
struct BlockDecoder<V, DType::kQ8_0>
    : SmallBlock<V, DType::kQ8_0, V::kByteDot == ByteDot::kNone ? 32 : 16, 128, false> {
  KEEL_INLINE auto codes(int step) const { return this->split(this->word(2 + 4 * step) ^ 0x80808080U); }
  KEEL_INLINE auto scale() const { return this->half(0); }
};

template <class V>
struct BlockDecoder<V, DType::kIQ4_NL> : SmallBlock<V, DType::kIQ4_NL, 32, 128, false> {
  KEEL_INLINE auto codes(int step) const {
    return this->split(look_up<kIq4Values, 128, V>(this->nibbles(2, step)));
  }
  KEEL_INLINE auto scale() const { return this->half(0); }
};

template <class V>
struct BlockDecoder<V, DType::kMXFP4> : SmallBlock<V, DType::kMXFP4, 32, 16, false> {
  KEEL_INLINE auto codes(int step) const { return look_up<kMxfp4Values, 16, V>(this->nibbles(1, step)); }
  /// 2^(e - 128), which is subnormal for e below 2.
  KEEL_INLINE auto scale() const {
    const auto e = V::load_i8(this->at(0)) & 0xFF;
    return as<Floats<V>>(larger((e - 1) * (1 << 23), (e + 1) * (1 << 21)));
  }
};

template <class V>
struct BlockDecoder<V, DType::kNVFP4>
    : CodedBlock<V, DType::kNVFP4, IntegerProduct<V, ByteGroupDots<V, 16, 16>, false, true>> {
  KEEL_INLINE auto codes(int step) const {
    const int offset = 4 + 16 * this->slice + 8 * (step / 4) + 4 * (step % 2);
    return look_up<kMxfp4Values, 16, V>(this->bits(offset, 4, step / 2 % 2));
  }
  /// Half of the E4M3 number. One that is subnormal is less than it would be if it were normal.
  KEEL_INLINE auto scale(int group) const {
    const auto code = V::load_i8(this->at(2 * this->slice + group));
    const auto normal = as<Floats<V>>(((code & 0x7F) << 20) + (119 << 23));
    return code == 0x7F ? Floats<V>{} : smaller(normal, normal + normal - 0x1p-7F);
  }
};

template <class V>
struct BlockDecoder<V, DType::kQ1_0> : SmallBlock<V, DType::kQ1_0, 32, 0, true> {
  KEEL_INLINE auto codes(int step) const {
    const Bytes<V> bits = this->four_bits_apart(this->word(2 + 4 * this->slice), step);
    return as<Words<V>>(smaller(bits, splat<Bytes<V>>(std::uint8_t{1})));
  }
  KEEL_INLINE auto scale() const { return this->half(0) + this->half(0); }
  KEEL_INLINE auto bias() const { return -this->half(0); }
};

template <class V>
struct BlockDecoder<V, DType::kQ2_0> : SmallBlock<V, DType::kQ2_0, 32, 0, true> {
  /// A word holds the codes of one step in each byte. Two exchanges transpose that square.
  KEEL_INLINE auto codes(int step) const {
    const Words<V> square = this->word(2 + 8 * this->slice + 4 * (step / 4));
    return exchange(exchange(square, 0x00CC00CC, 6), 0x0000F0F0, 12) >> (2 * (step % 4)) & 0x03030303U;
  }
  KEEL_INLINE auto scale() const { return this->half(0); }
  KEEL_INLINE auto bias() const { return -this->half(0); }
  /// Exchanges the bits under `mask` with those `distance` places higher.
  KEEL_INLINE static Words<V> exchange(Words<V> bits, std::uint32_t mask, int distance) {
    const Words<V> differing = (bits ^ bits >> distance) & mask;
    return bits ^ differing ^ differing << distance;
  }
};

template <class V>
struct BlockDecoder<V, DType::kQ2_K> : Superblock<V, DType::kQ2_K, 16, 0, true> {
  KEEL_INLINE auto codes(int step) const { return this->plane(16, 2, step); }
  KEEL_INLINE auto scale() const { return this->half(80); }
  KEEL_INLINE auto multiple(int group) const { return this->as_multiple(four_bits(0, group)); }
  KEEL_INLINE auto bias(int group) const { return -this->half(82) * to_floats<V>(four_bits(1, group)); }
  KEEL_INLINE auto four_bits(int which, int group) const {
    return this->byte(this->bits(group / 4 * 4, 4, which), group % 4);
  }
};

template <class V>
struct BlockDecoder<V, DType::kQ3_K> : Superblock<V, DType::kQ3_K, 16, 4, false> {
  KEEL_INLINE auto codes(int step) const { return this->plane(32, 2, step) | this->plane(0, 1, step, 2); }
  KEEL_INLINE auto scale() const { return this->half(108); }
  KEEL_INLINE auto multiple(int group) const {
    const auto four = this->bits(96 + group % 8 / 4 * 4, 4, group / 8) | this->bits(104, 2, group / 4, 4);
    return this->as_multiple(this->byte(four, group % 4) - 32);
  }
};

/// Q4_K and Q5_K, which have a 6-bit multiple and minimum for each group.
template <class V, DType Type, int Offset>
struct SixBitScales : Superblock<V, Type, 32, Offset, true> {
  KEEL_INLINE auto scale() const { return this->half(0); }
  KEEL_INLINE auto multiple(int group) const { return this->as_multiple(six_bits(0, group)); }
  KEEL_INLINE auto bias(int group) const {
    const auto bias = -this->half(2) * to_floats<V>(six_bits(1, group));
    return Offset == 0 ? bias : V::fma(scale() * float{Offset}, to_floats<V>(six_bits(0, group)), bias);
  }
  KEEL_INLINE auto six_bits(int which, int group) const {
    const int own = 4 + 4 * which;
    return this->byte(group < 4 ? this->bits(own, 6, 0) : this->bits(12, 4, which) | this->bits(own, 2, 3, 4),
                      group % 4);
  }
};

template <class V>
struct BlockDecoder<V, DType::kQ4_K> : SixBitScales<V, DType::kQ4_K, 0> {
  KEEL_INLINE auto codes(int step) const { return this->plane(16, 4, step); }
};

template <class V>
struct BlockDecoder<V, DType::kQ5_K> : SixBitScales<V, DType::kQ5_K, 16> {
  KEEL_INLINE auto codes(int step) const { return this->plane(48, 4, step) | this->plane(16, 1, step, 4); }
};

template <class V>
struct BlockDecoder<V, DType::kQ6_K> : Superblock<V, DType::kQ6_K, 16, 32, false> {
  KEEL_INLINE auto codes(int step) const {
    return this->bits(64 * (step / 32) + 4 * (step % 16), 4, step / 16 % 2) | this->plane(128, 2, step, 4);
  }
  KEEL_INLINE auto scale() const { return this->half(208); }
  KEEL_INLINE auto multiple(int group) const {
    const auto at_top = as<Ints<V>>(this->word(192 + group / 4 * 4) << (24 - 8 * (group % 4)));
    return this->as_multiple(as<Words<V>>(at_top >> 24));
  }
};

template <class V>
struct BlockDecoder<V, DType::kIQ4_XS> : Superblock<V, DType::kIQ4_XS, 32, 128, false> {
  KEEL_INLINE auto codes(int step) const {
    return this->split(look_up<kIq4Values, 128, V>(this->nibbles(8 + 16 * (step / 8), step % 8)));
  }
  KEEL_INLINE auto scale() const { return this->half(0); }
  KEEL_INLINE auto multiple(int group) const {
    const auto low = this->word(4) >> (4 * group) & 15;
    const auto high = V::load_u16(this->at(2)) >> (2 * group) & 3;
    return this->as_multiple((low | high << 4) - 32);
  }
};

/// TQ1_0 and TQ2_0, whose values are `scale() * (code - 1)`.
template <class V, DType Type>
struct Ternary : Superblock<V, Type, 32, 0, true> {
  KEEL_INLINE auto scale() const { return this->half(traits_of(Type).info.block_bytes - 2); }
  KEEL_INLINE auto multiple(int /*group*/) const { return this->as_multiple(splat<Words<V>>(1U)); }
  KEEL_INLINE auto bias(int /*group*/) const { return -scale(); }
};

template <class V>
struct BlockDecoder<V, DType::kTQ2_0> : Ternary<V, DType::kTQ2_0> {
  KEEL_INLINE auto codes(int step) const { return this->plane(0, 2, step); }
};

template <class V>
struct BlockDecoder<V, DType::kTQ1_0> : Ternary<V, DType::kTQ1_0> {
  template <class Unpacked>
  KEEL_INLINE void unpack(Unpacked& out) const {
    for (int word = 0; word < 8; ++word) put_digits<5>(word, &out.step_codes[word], 8);
    for (int word = 0; word < 4; ++word) put_digits<5>(8 + word, &out.step_codes[40 + word], 4);
    put_digits<4>(12, &out.step_codes[60], 1);
    out.fill_scales(*this);
  }

  /// Each byte is a fraction of 256, and tripling it moves its next digit in base 3 to the front.
  template <int Digits>
  KEEL_INLINE void put_digits(int word, Words<V>* out, int stride) const {
    auto fractions = as<Bytes<V>>(this->word(4 * word));
    KEEL_UNROLL for (int digit = 0; digit < Digits; ++digit, out += stride) {
      *out = as<Words<V>>(-as<Bytes<V>>(fractions > 85) - as<Bytes<V>>(fractions > 170));
      fractions += fractions + fractions;
    }
  }
};

}  // namespace keel::kernels
