#include <vecintrin.h>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/isa/portable.h"

namespace keel::kernels {
namespace {

/// IBM Z from the z14 on, with the vector-enhancements facility. It is big-endian and cannot convert F16, so
/// what has no instruction here stays as in portable.h.
struct Vxe : Portable {
  static constexpr int kStreamedTokens = 4;
  // There are 32 registers.
  static constexpr int kIntegerStreams = 2;
  static constexpr int kIntegerTokens = 6;
  static constexpr int kFloatTokens = 8;
  static constexpr int kAttentionRows = 8;

  using SignedBytes = std::int8_t __attribute__((vector_size(16)));

  KEEL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vec_madd(a, b, c); }

  KEEL_INLINE static Words load_words(const void* source) { return vec_revb(load_vector<Words>(source)); }
  KEEL_INLINE static Words load_u16(const void* source) {
    return vec_unpackh(as<Shorts>(splat<Longs>(load_vector<std::uint64_t>(source))));
  }
  KEEL_INLINE static Ints load_i8(const void* source) {
    return vec_unpackh(vec_unpackh(as<SignedBytes>(splat<Words>(load_vector<std::uint32_t>(source)))));
  }
  KEEL_INLINE static Floats load_f16(const void* source) { return widen_f16(load_u16(source)); }

  KEEL_INLINE static Shorts multiply_bytes(Words codes, Words x) {
    const auto a = as<SignedBytes>(codes);
    const auto b = as<SignedBytes>(x);
    return as<Shorts>(vec_moadd(a, b, vec_mule(a, b)));
  }
  KEEL_INLINE static Ints multiply_shorts(Words first, Words second) {
    const auto a = as<SignedShorts>(first);
    const auto b = as<SignedShorts>(second);
    return vec_moadd(a, b, vec_mule(a, b));
  }
  template <class Vector>
  KEEL_INLINE static Vector pinned(Vector value) {
    asm("" : "+v"(value));
    return value;
  }

  KEEL_INLINE static Words look_up(Bytes table, Words nibbles) {
    return as<Words>(vec_perm(table, table, as<Bytes>(nibbles)));
  }
};

}  // namespace

const KernelTable& vxe_kernels() { return kTable<Vxe>; }

}  // namespace keel::kernels
