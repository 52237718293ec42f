#include <arm_neon.h>

#include "kernels/cpu/isa.h"
#include "kernels/cpu/simd/make_table.h"

namespace keel::kernels {
namespace {

/// Little-endian AArch64 with the dot-product extension. See portable.h for what each operation means.
struct Neon : Vectors<4> {
  static constexpr ByteDot kByteDot = ByteDot::kSigned;
  static constexpr bool kShortsBeatFloats = false;
  static constexpr int kIntegerStreams = 4;
  static constexpr std::size_t kLookAhead = 2048;
  static constexpr Cache kLookAheadInto = Cache::kL1;
  static constexpr int kStreamedTokens = 6;
  static constexpr int kIntegerPanels = 2;
  static constexpr int kIntegerTokens = 6;
  static constexpr int kFloatTokens = 8;
  static constexpr int kAttentionRows = 8;

  KEEL_INLINE static Floats fma(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }

  KEEL_INLINE static Words load_words(const void* source) { return load_vector<Words>(source); }
  KEEL_INLINE static Words load_u16(const void* source) { return vmovl_u16(load_vector<uint16x4_t>(source)); }
  KEEL_INLINE static Ints load_i8(const void* source) {
    const auto bytes = as<int8x8_t>(vdup_n_u32(load_vector<std::uint32_t>(source)));
    return vmovl_s16(vget_low_s16(vmovl_s8(bytes)));
  }
  KEEL_INLINE static void store_bytes(std::uint32_t* destination, Words values) {
    const uint16x4_t shorts = vmovn_u32(values);
    *destination = vget_lane_u32(as<uint32x2_t>(vmovn_u16(vcombine_u16(shorts, shorts))), 0);
  }

  KEEL_INLINE static Floats load_f16(const void* source) {
    return vcvt_f32_f16(load_vector<float16x4_t>(source));
  }
  KEEL_INLINE static void store_f16(std::uint16_t* destination, Floats values) {
    store_vector(destination, vcvt_f16_f32(values));
  }

  /// Adds four products of signed bytes to each lane.
  KEEL_INLINE static Ints dot_bytes(Ints sum, Words codes, Words x) {
    return vdotq_s32(sum, as<int8x16_t>(codes), as<int8x16_t>(x));
  }
  KEEL_INLINE static Words join_shorts(Words low, Words high) {
    return as<Words>(vtrn1q_u16(as<uint16x8_t>(low), as<uint16x8_t>(high)));
  }
  template <class Vector>
  KEEL_INLINE static Vector pinned(Vector value) {
    asm("" : "+w"(value));
    return value;
  }

  template <class Table>
  KEEL_INLINE static Words look_up(Table table, Words nibbles) {
    return as<Words>(vqtbl1q_u8(as<uint8x16_t>(table), as<uint8x16_t>(nibbles)));
  }
};

}  // namespace

const KernelTable& neon_kernels() { return kTable<Neon>; }

}  // namespace keel::kernels
