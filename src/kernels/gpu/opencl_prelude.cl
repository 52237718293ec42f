// The kernels in this folder are written in what OpenCL C, CUDA and GLSL have in common. A prelude supplies the
// rest: this file, cuda/prelude.cuh or vulkan/prelude.glsl. docs/gpu-kernels.md lists the rules.
//
// The host defines GROUP, the work-items in a group, a power of two from 8 on; VECTOR, the lanes of
// Floats and Words, which is 1, 4 or 8; and HAS_FMA, HAS_FP16 and HAS_SUBGROUPS.

// Results must not depend on where the compiler chooses to fuse a multiply with an add.
#pragma OPENCL FP_CONTRACT OFF
#if HAS_FP16
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#endif
#if HAS_SUBGROUPS && defined(cl_khr_subgroups)
#pragma OPENCL EXTENSION cl_khr_subgroups : enable
#endif

typedef uint U32;
typedef int I32;
typedef ulong U64;
#define U32(x) ((uint)(x))
#define I32(x) ((int)(x))
#define F32(x) ((float)(x))

#define STRUCT(name)        \
  typedef struct name name; \
  struct name
#define CONSTANT(name, value) enum { name = value }
#define DEVICE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")

#define KERNEL_HEAD __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define KERNEL_PARAMETERS                                                                                  \
  Pointer restrict result, Pointer restrict a, Pointer restrict b, Pointer restrict c, Pointer restrict d, \
      Pointer restrict fault, const Arguments args
#define KERNEL(name) KERNEL_HEAD keel_##name(KERNEL_PARAMETERS)
// A kernel with extra operands, such as KERNEL_WITH(name, EXTRA(x) EXTRA(y)). It gets the buffer x, and x_view or
// x_strip.
#define KERNEL_WITH(name, extras) KERNEL_HEAD keel_##name(KERNEL_PARAMETERS extras)
#define EXTRA(name) , Pointer restrict name, const View name##_view
#define STRIP(name) , Pointer restrict name, const Strip name##_strip

// A struct that a group shares is declared outside all functions, and made in the kernel. A function takes it as
// `LOCAL(Type) name`, under the same name, and reaches it as IN(name).
#define DECLARE_LOCAL(Type, name)
#define NEW_LOCAL(Type, name)  \
  __local Type name##_storage; \
  __local Type* const name = &name##_storage
#define LOCAL(Type) __local Type*
#define IN(name) (*name)

#define GROUP_ID U32(get_group_id(0))
#define LOCAL_ID U32(get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define GLOBAL_BARRIER() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)  // Also orders a group's buffers.
#define SUBGROUP_ID get_sub_group_id()
#define SUBGROUP_COUNT get_num_sub_groups()
#define SUBGROUP_LANE get_sub_group_local_id()
#define SUBGROUP_SUM(x) sub_group_reduce_add(x)

#if HAS_FMA
#define MULTIPLY_ADD(x, y, z) fma(x, y, z)
#else
#define MULTIPLY_ADD(x, y, z) ((x) * (y) + (z))
#endif
#define FLOAT_OF_BITS(bits) as_float(bits)
#define BITS_OF_FLOAT(x) as_uint(x)

// A place in a buffer. An index counts the elements that its function loads or stores.
typedef __global uchar* Pointer;
DEVICE Pointer offset_by(Pointer p, U64 bytes) { return p + bytes; }
DEVICE Pointer advanced(Pointer p, U32 count, U32 size) { return p + (U64)count * size; }
DEVICE U32 load_byte(Pointer p, U32 index) { return p[index]; }
DEVICE U32 load_short(Pointer p, U32 index) { return ((__global ushort*)p)[index]; }
DEVICE U32 load_word(Pointer p, U32 index) { return ((__global uint*)p)[index]; }
DEVICE float load_half(Pointer p, U32 index) { return vload_half(index, (__global half*)p); }
DEVICE float load_float(Pointer p, U32 index) { return ((__global float*)p)[index]; }
DEVICE void store_byte(Pointer p, U32 index, U32 x) { p[index] = (uchar)x; }
DEVICE void store_short(Pointer p, U32 index, U32 x) { ((__global ushort*)p)[index] = (ushort)x; }
DEVICE void store_word(Pointer p, U32 index, U32 x) { ((__global uint*)p)[index] = x; }
DEVICE void store_half(Pointer p, U32 index, float x) { vstore_half_rte(x, index, (__global half*)p); }
DEVICE void store_float(Pointer p, U32 index, float x) { ((__global float*)p)[index] = x; }
// These two are atomic, and return what the word held.
DEVICE U32 exchange_word(Pointer p, U32 index, U32 x) { return atomic_xchg((__global uint*)p + index, x); }
DEVICE U32 increment_word(Pointer p, U32 index) { return atomic_inc((__global uint*)p + index); }

#define JOIN_EXPANDED(x, y) x##y
#define JOIN(x, y) JOIN_EXPANDED(x, y)
#if VECTOR == 1
#define WIDE(name) name
#else
#define WIDE(name) JOIN(name, VECTOR)
#endif

typedef WIDE(float) Floats;
typedef WIDE(uint) Words;

#define FLOATS(x) ((Floats)(x))
#define WORDS(x) ((Words)(x))
#define FLOATS_OF_BITS(words) WIDE(as_float)(words)
#define FLOATS_OF_INTEGERS(words) WIDE(convert_float)(WIDE(as_int)(words))
#define WHERE(words, yes, no) ((words) != 0U ? (yes) : (no))  // Lane by lane.
// One lane of a variable of type Floats, which is private or in local memory.
#define LANE(floats, i) ((float*)&(floats))[i]
#define LOCAL_LANE(floats, i) ((__local float*)&(floats))[i]

// A constant array of 16-bit numbers, and its entries at the indices in the lanes.
#define TABLE static __constant ushort
#if VECTOR == 1
#define LOOK_UP(table, i) U32(table[i])
#else
#define LOOK_UP_FOUR(table, i) table[(i).x], table[(i).y], table[(i).z], table[(i).w]
#if VECTOR == 4
#define LOOK_UP(table, i) ((Words)(LOOK_UP_FOUR(table, i)))
#else
#define LOOK_UP(table, i) ((Words)(LOOK_UP_FOUR(table, (i).lo), LOOK_UP_FOUR(table, (i).hi)))
#endif
#endif

/// The F16 numbers in the low halves of the words, subnormal ones too.
DEVICE Floats floats_of_halves(Words words) {
  const WIDE(ushort) bits = WIDE(convert_ushort)(words);
#if HAS_FP16
  return WIDE(convert_float)(WIDE(as_half)(bits));
#else
  return WIDE(vload_half)(0, (const half*)&bits);
#endif
}

#if VECTOR > 1
// One element for each lane, at an offset in bytes. The vector is aligned, and the kernel does not change it.
DEVICE Words weight_bytes(Pointer p, U32 offset) { return WIDE(convert_uint)(*(__global WIDE(uchar)*)(p + offset)); }
DEVICE Words weight_shorts(Pointer p, U32 offset) { return WIDE(convert_uint)(*(__global WIDE(ushort)*)(p + offset)); }
DEVICE Words weight_words(Pointer p, U32 offset) { return *(__global Words*)(p + offset); }
// One element for each lane, from an index on.
DEVICE Words load_bytes(Pointer p, U32 index) { return WIDE(convert_uint)(WIDE(vload)(0, p + index)); }
DEVICE Words load_shorts(Pointer p, U32 index) { return WIDE(convert_uint)(WIDE(vload)(0, (__global ushort*)p + index)); }
DEVICE Floats load_halves(Pointer p, U32 index) { return WIDE(vload_half)(0, (__global half*)p + index); }
DEVICE Floats load_floats(Pointer p, U32 index) { return WIDE(vload)(0, (__global float*)p + index); }

#if VECTOR == 8
#define FOLD_TO_FOUR(operation, x) operation((x).lo, (x).hi)
#else
#define FOLD_TO_FOUR(operation, x) (x)
#endif
#define PLUS(x, y) ((x) + (y))

DEVICE float sum_of_lanes(Floats x) {
  const float4 four = FOLD_TO_FOUR(PLUS, x);
  return (four.x + four.z) + (four.y + four.w);
}

DEVICE float max_of_lanes(Floats x) {
  const float4 four = FOLD_TO_FOUR(fmax, x);
  return fmax(fmax(four.x, four.z), fmax(four.y, four.w));
}
#endif
