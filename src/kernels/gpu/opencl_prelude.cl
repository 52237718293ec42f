// All that the kernels need of their language. Another language brings another prelude.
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

typedef uchar U8;
typedef ushort U16;
typedef uint U32;
typedef int I32;
typedef ulong U64;

#define GLOBAL __global
#define LOCAL __local     // Declares an array that a group shares,
#define IN_LOCAL __local  // and qualifies a pointer into one.
#define DEVICE static inline __attribute__((always_inline))
#define UNROLL _Pragma("unroll")
#define KERNEL_HEAD __kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
#define KERNEL_PARAMETERS                                                                            \
  GLOBAL U8 *restrict result, GLOBAL const U8 *restrict a, GLOBAL const U8 *restrict b,              \
      GLOBAL const U8 *restrict c, GLOBAL const U8 *restrict d, GLOBAL struct Fault *restrict fault, \
      const struct Arguments args
#define KERNEL(name) KERNEL_HEAD keel_##name(KERNEL_PARAMETERS)
// A kernel with extra operands, such as KERNEL_WITH(name, EXTRA(x) EXTRA(y)). It gets the buffer x and
// x_view.
#define KERNEL_WITH(name, extras) KERNEL_HEAD keel_##name(KERNEL_PARAMETERS extras)
#define EXTRA(name) , GLOBAL U8 *restrict name, const struct View name##_view

#define GROUP_ID ((U32)get_group_id(0))
#define LOCAL_ID ((U32)get_local_id(0))
#define BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define ATOMIC_EXCHANGE(pointer, value) atomic_xchg(pointer, value)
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
#define LOAD_HALF(pointer) vload_half(0, (GLOBAL const half*)(pointer))
#define STORE_HALF(x, pointer) vstore_half_rte(x, 0, (GLOBAL half*)(pointer))

#define JOIN_EXPANDED(x, y) x##y
#define JOIN(x, y) JOIN_EXPANDED(x, y)
#if VECTOR == 1
#define WIDE(name) name
#else
#define WIDE(name) JOIN(name, VECTOR)
#endif

typedef WIDE(float) Floats;
typedef WIDE(uint) Words;
typedef WIDE(ushort) Shorts;
typedef WIDE(uchar) Bytes;

#define FLOATS(x) ((Floats)(x))
#define WORDS(x) ((Words)(x))
#define WIDEN(narrow) WIDE(convert_uint)(narrow)
#define FLOATS_OF_BITS(words) WIDE(as_float)(words)
#define FLOATS_OF_INTEGERS(words) WIDE(convert_float)(WIDE(as_int)(words))
#define WHERE(condition, yes, no) ((condition) ? (yes) : (no))  // Lane by lane.

// A constant array, and its entries at the indices in the lanes.
#define TABLE static __constant
#if VECTOR == 1
#define LOOK_UP(table, i) ((U32)table[i])
#else
#define LOOK_UP_FOUR(table, i) table[(i).x], table[(i).y], table[(i).z], table[(i).w]
#if VECTOR == 4
#define LOOK_UP(table, i) ((Words)(LOOK_UP_FOUR(table, i)))
#else
#define LOOK_UP(table, i) ((Words)(LOOK_UP_FOUR(table, (i).lo), LOOK_UP_FOUR(table, (i).hi)))
#endif
#endif

/// The F16 numbers in the low halves of the words.
DEVICE Floats floats_of_halves(Words words) {
  const Shorts bits = WIDE(convert_ushort)(words);
#if HAS_FP16
  return WIDE(convert_float)(WIDE(as_half)(bits));
#else
  return WIDE(vload_half)(0, (const half*)&bits);
#endif
}

#if VECTOR > 1
// An aligned vector that the kernel does not change.
#define LOAD_WEIGHTS(Type, pointer) (*(GLOBAL const Type*)(pointer))
// The pointers need only the alignment of one element.
#define LOAD_LANES(pointer) WIDE(vload)(0, pointer)
#define STORE_LANES(lanes, pointer) WIDE(vstore)(lanes, 0, pointer)
#define LOAD_HALVES(pointer) WIDE(vload_half)(0, (GLOBAL const half*)(pointer))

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
