// What the kernels in kernels/gpu need of their language; see opencl_prelude.cl.
//
// Buffers are reached by their addresses, so a launch binds nothing but its parameters. The shaders use no 8-bit,
// 16-bit or 64-bit types, which Vulkan leaves optional.
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_scalar_block_layout : require
#extension GL_EXT_spirv_intrinsics : require
#ifndef HAS_SUBGROUPS
#define HAS_SUBGROUPS 0
#endif
#if HAS_SUBGROUPS
#extension GL_KHR_shader_subgroup_arithmetic : require
#endif
#ifdef HAS_COOPERATIVE_MATRICES
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require
#endif

layout(local_size_x = GROUP) in;

// The order is that of Constants in lowering.h.
layout(constant_id = 0) const uint KEY_ROOM = 4;
layout(constant_id = 1) const uint VALUE_ROOM = 4;
layout(constant_id = 2) const uint kLimitsLoops = 0;
layout(constant_id = 3) const uint kSubgroupSize = 32;
layout(constant_id = 4) const uint kMatrixUses = 16;
layout(constant_id = 5) const uint kMatrixRows = 16;
layout(constant_id = 6) const uint kMatrixDepth = 16;

#define U32 uint
#define I32 int
#define F32 float
#define U64 uvec2  // No buffer has 4 GiB, so only the low word of an offset counts.

#define STRUCT(name) struct name
#define CONSTANT(name, value) const uint name = value
#define DEVICE
#define UNROLL [[unroll]]

struct Pointer {
  uvec2 address;
  uint offset;
};

#define KERNEL_WITH(name, extras)                                                                    \
  layout(std430, binding = 0) uniform Parameters {                                                   \
    Arguments args;                                                                                  \
    Pointer result;                                                                                  \
    Pointer a;                                                                                       \
    Pointer b;                                                                                       \
    Pointer c;                                                                                       \
    Pointer d;                                                                                       \
    Pointer fault;                                                                                   \
    extras                                                                                           \
  };                                                                                                 \
  void kernel_body()
#define NO_EXTRAS
#define KERNEL(name) KERNEL_WITH(name, NO_EXTRAS)
#define EXTRA(name) Pointer name; View name##_view;
#define STRIP(name) Pointer name; Strip name##_strip;

// GLSL cannot pass shared memory to a function, so the parameter is a dummy, and its name finds the variable.
#define DECLARE_LOCAL(Type, name) shared Type shared_##name;
#define NEW_LOCAL(Type, name) const int name = 0
#define LOCAL(Type) int
#define IN(name) shared_##name

// A launch of very many groups, or of very much work, takes several dispatches.
layout(push_constant) uniform Dispatch { uint first_group; } dispatch;
#define GROUP_ID (dispatch.first_group + gl_WorkGroupID.x)
#define LOCAL_ID gl_LocalInvocationID.x
#define BARRIER() barrier()
#define GLOBAL_BARRIER() groupMemoryBarrier(); barrier()
#define SUBGROUP_ID gl_SubgroupID
#define SUBGROUP_COUNT gl_NumSubgroups
#define SUBGROUP_LANE (subgroupElect() ? 0 : 1)
#define SUBGROUP_SUM(x) subgroupAdd(x)

#define MULTIPLY_ADD(x, y, z) fma(x, y, z)
#define FLOAT_OF_BITS(bits) uintBitsToFloat(bits)
#define BITS_OF_FLOAT(x) floatBitsToUint(x)
#include "kernels/vulkan/math.glsl"

#ifdef IS_COHERENT
layout(buffer_reference, std430, buffer_reference_align = 4) coherent buffer WordArray { uint at[]; };
#else
layout(buffer_reference, std430, buffer_reference_align = 4) buffer WordArray { uint at[]; };
#endif
layout(buffer_reference, std430, buffer_reference_align = 8) readonly buffer PairArray { uvec2 at[]; };
layout(buffer_reference, std430, buffer_reference_align = 16) readonly buffer QuadArray { uvec4 at[]; };

Pointer offset_by(Pointer p, U64 bytes) { return Pointer(p.address, p.offset + bytes.x); }
Pointer advanced(Pointer p, uint count, uint size) { return Pointer(p.address, p.offset + count * size); }
#define WORD_AT(p, byte_offset) WordArray((p).address).at[((p).offset + (byte_offset)) / 4]

uint load_bits(Pointer p, uint offset, uint mask) { return WORD_AT(p, offset) >> ((p.offset + offset) % 4 * 8) & mask; }
/// Other work-items may store the rest of the word meanwhile.
void store_bits(Pointer p, uint offset, uint mask, uint x) {
  const uint shift = (p.offset + offset) % 4 * 8;
  atomicAnd(WORD_AT(p, offset), ~(mask << shift));
  atomicOr(WORD_AT(p, offset), (x & mask) << shift);
}

uint load_byte(Pointer p, uint index) { return load_bits(p, index, 0xFF); }
uint load_short(Pointer p, uint index) { return load_bits(p, 2 * index, 0xFFFF); }
uint load_word(Pointer p, uint index) { return WORD_AT(p, 4 * index); }
float load_half(Pointer p, uint index) { return floats_of_halves(load_short(p, index)); }
float load_float(Pointer p, uint index) { return uintBitsToFloat(load_word(p, index)); }
void store_byte(Pointer p, uint index, uint x) { store_bits(p, index, 0xFF, x); }
void store_short(Pointer p, uint index, uint x) { store_bits(p, 2 * index, 0xFFFF, x); }
void store_word(Pointer p, uint index, uint x) { WORD_AT(p, 4 * index) = x; }
void store_half(Pointer p, uint index, float x) { store_short(p, index, half_of_float(x)); }
void store_float(Pointer p, uint index, float x) { store_word(p, index, floatBitsToUint(x)); }
uint exchange_word(Pointer p, uint index, uint x) { return atomicExchange(WORD_AT(p, 4 * index), x); }
uint increment_word(Pointer p, uint index) { return atomicAdd(WORD_AT(p, 4 * index), 1U); }

#define FLOATS(x) Floats(x)
#define WORDS(x) Words(x)
#define FLOATS_OF_BITS(words) uintBitsToFloat(words)
#define LANE(floats, i) (floats)[i]
#define LOCAL_LANE(floats, i) (floats)[i]
#define TABLE const uint

#if VECTOR == 1
#define Floats float
#define Words uint
#define FLOATS_OF_INTEGERS(words) float(int(words))
#define WHERE(words, yes, no) ((words) != 0U ? (yes) : (no))
#define LOOK_UP(table, i) table[i]
#else
#define Floats vec4
#define Words uvec4
#define FLOATS_OF_INTEGERS(words) vec4(ivec4(words))
#define WHERE(words, yes, no) mix(no, yes, bvec4(words))
#define LOOK_UP(table, i) uvec4(table[(i).x], table[(i).y], table[(i).z], table[(i).w])

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFU; }
uvec4 shorts_of(uvec2 pair) { return pair.xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFU; }

uvec4 weight_bytes(Pointer p, uint offset) { return bytes_of(WORD_AT(p, offset)); }
uvec4 weight_shorts(Pointer p, uint offset) { return shorts_of(PairArray(p.address).at[(p.offset + offset) / 8]); }
uvec4 weight_words(Pointer p, uint offset) { return QuadArray(p.address).at[(p.offset + offset) / 16]; }

uvec4 load_bytes(Pointer p, uint index) {
  const uint shift = (p.offset + index) % 4 * 8;
  return bytes_of(WORD_AT(p, index) >> shift | WORD_AT(p, index + 3) << (31 - shift) << 1);
}
uvec4 load_shorts(Pointer p, uint index) {
  if ((p.offset + 2 * index) % 8 == 0) return weight_shorts(p, 2 * index);
  return uvec4(load_short(p, index), load_short(p, index + 1), load_short(p, index + 2), load_short(p, index + 3));
}
vec4 load_halves(Pointer p, uint index) { return floats_of_halves(load_shorts(p, index)); }
vec4 load_floats(Pointer p, uint index) {
  return vec4(load_float(p, index), load_float(p, index + 1), load_float(p, index + 2), load_float(p, index + 3));
}

float sum_of_lanes(vec4 x) { return (x.x + x.z) + (x.y + x.w); }
float max_of_lanes(vec4 x) { return fmax(fmax(x.x, x.z), fmax(x.y, x.w)); }
#endif
