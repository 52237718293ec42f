// Reading and writing operands.
#ifndef KEEL_VIEWS_CL
#define KEEL_VIEWS_CL
#include "kernels/gpu/arguments.h"

/// Shares the tasks [0, count) among the work-items of a group.
#define FOR_TASKS(task, count) for (U32 task = LOCAL_ID; task < (count); task += GROUP)

DEVICE U32 ceil_div(U32 x, U32 divisor) { return (x + divisor - 1) / divisor; }
DEVICE U32 smaller(U32 x, U32 y) { return x < y ? x : y; }
DEVICE U32 larger(U32 x, U32 y) { return x < y ? y : x; }

DEVICE bool is_given(View view) { return view.shape[3] != 0; }
DEVICE U32 row_count(View view) { return view.shape[0] * view.shape[1] * view.shape[2]; }

/// The index of a row's first value.
DEVICE U32 row_start(View view, U32 row) {
  const U32 matrix = row / view.shape[2];
  return matrix / view.shape[1] * view.strides[0] + matrix % view.shape[1] * view.strides[1] +
         row % view.shape[2] * view.strides[2];
}

/// Where an operand's first value is.
DEVICE Pointer data_of(Pointer base, View view) { return offset_by(base, view.offset); }
/// Where a row starts, if the elements have 4 bytes.
DEVICE Pointer row_of(Pointer base, View view, U32 row) { return advanced(data_of(base, view), row_start(view, row), 4); }
/// The same for a contiguous operand, as each result is.
DEVICE Pointer whole_row(Pointer base, View view, U32 row) { return advanced(data_of(base, view), row * view.shape[3], 4); }

DEVICE U32 unaligned_word(Pointer p, U32 offset) {
  return load_byte(p, offset) | load_byte(p, offset + 1) << 8 | load_byte(p, offset + 2) << 16 | load_byte(p, offset + 3) << 24;
}
DEVICE I32 load_integer(Pointer base, View view, U32 index) { return I32(load_word(data_of(base, view), index)); }

/// Of indices [tokens, used], counted row by row.
DEVICE I32 chosen_index(Pointer base, View view, U32 use) {
  return load_integer(base, view, use / view.shape[3] * view.strides[2] + use % view.shape[3] * view.strides[3]);
}

DEVICE float load_element(Pointer base, View view, U32 index) {
  const Pointer data = data_of(base, view);
  if (view.element == kElementF32) return load_float(data, index);
  return view.element == kElementF16 ? load_half(data, index) : FLOAT_OF_BITS(load_short(data, index) << 16);
}

/// Q8_0 as a cache holds it: each block is an F16 scale and then its codes.
#define CODED_VALUES 32
DEVICE Pointer coded_block(Pointer base, View view, U32 index) {
  return advanced(data_of(base, view), index / CODED_VALUES, 2 + CODED_VALUES);
}

/// Rounds to nearest, ties to even. NaN stays NaN.
DEVICE U32 bf16_of(float x) {
  const U32 bits = BITS_OF_FLOAT(x);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return bits >> 16 | 0x40U;
  return (bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16;
}

DEVICE void store_element(Pointer base, View view, U32 index, float x) {
  if (view.element == kElementF32) {
    store_float(data_of(base, view), index, x);
  } else if (view.element == kElementF16) {
    store_half(data_of(base, view), index, x);
  } else {
    store_short(data_of(base, view), index, bf16_of(x));
  }
}

/// Converts one element. Words are moved as bits: they may be I32, which a GPU would flush as subnormal floats.
DEVICE void copy_element(Pointer to, View to_view, U32 to_index, Pointer from, View from_view, U32 from_index) {
  if (to_view.element == kElementF32 && from_view.element == kElementF32) {
    store_word(data_of(to, to_view), to_index, load_word(data_of(from, from_view), from_index));
  } else {
    store_element(to, to_view, to_index, load_element(from, from_view, from_index));
  }
}

/// Values [first, first + size) of one row.
STRUCT(Chunk) {
  U32 row;
  U32 first;
  U32 size;
};

DEVICE Chunk chunk_of(View view, U32 number, U32 chunk_size) {
  const U32 chunks = ceil_div(view.shape[3], chunk_size);
  const U32 first = number % chunks * chunk_size;
  const Chunk chunk = {number / chunks, first, smaller(view.shape[3] - first, chunk_size)};
  return chunk;
}

/// Fills in the Fault, unless the run has done so before. Any number of work-items may call it.
DEVICE void report(Pointer fault, U32 run, U32 kind, I32 begin, I32 end, U32 limit) {
  if (exchange_word(fault, 0, run) == run) return;
  store_word(fault, 1, kind);
  store_word(fault, 2, U32(begin));
  store_word(fault, 3, U32(end));
  store_word(fault, 4, limit);
}

#endif
