// Reading and writing operands.
#ifndef KEEL_VIEWS_CL
#define KEEL_VIEWS_CL
#include "kernels/gpu/arguments.h"

typedef struct View View;

/// Shares the tasks [0, count) among the work-items of a group.
#define FOR_TASKS(task, count) for (U32 task = LOCAL_ID; task < (count); task += GROUP)

DEVICE U32 ceil_div(U32 x, U32 divisor) { return (x + divisor - 1) / divisor; }
DEVICE U32 smaller(U32 x, U32 y) { return x < y ? x : y; }
DEVICE U32 larger(U32 x, U32 y) { return x < y ? y : x; }

DEVICE U32 row_count(View view) { return view.shape[0] * view.shape[1] * view.shape[2]; }

/// The index of a row's first value.
DEVICE U32 row_start(View view, U32 row) {
  const U32 matrix = row / view.shape[2];
  return matrix / view.shape[1] * view.strides[0] + matrix % view.shape[1] * view.strides[1] +
         row % view.shape[2] * view.strides[2];
}

DEVICE GLOBAL const float* floats_in(GLOBAL const U8* buffer, View view) {
  return (GLOBAL const float*)(buffer + view.offset);
}
DEVICE GLOBAL float* floats_out(GLOBAL U8* buffer, View view) {
  return (GLOBAL float*)(buffer + view.offset);
}
DEVICE I32 load_integer(GLOBAL const U8* buffer, View view, U32 index) {
  return ((GLOBAL const I32*)(buffer + view.offset))[index];
}

/// Of indices [tokens, used], counted row by row.
DEVICE I32 chosen_index(GLOBAL const U8* buffer, View view, U32 use) {
  return load_integer(buffer, view, use / view.shape[3] * view.strides[2] + use % view.shape[3] * view.strides[3]);
}

DEVICE float load_element(GLOBAL const U8* buffer, View view, U32 index) {
  if (view.element == kElementF32) return floats_in(buffer, view)[index];
  GLOBAL const U16* at = (GLOBAL const U16*)(buffer + view.offset) + index;
  return view.element == kElementF16 ? LOAD_HALF(at) : FLOAT_OF_BITS((U32)*at << 16);
}

/// Q8_0 as a cache holds it: each block is an F16 scale and then its codes.
#define CODED_VALUES 32
DEVICE U64 coded_block(View view, U32 index) {
  return view.offset + (U64)(index / CODED_VALUES) * (2 + CODED_VALUES);
}

/// Rounds to nearest, ties to even. NaN stays NaN.
DEVICE U16 bf16_of(float x) {
  const U32 bits = BITS_OF_FLOAT(x);
  if ((bits & 0x7FFFFFFFU) > 0x7F800000U) return (U16)(bits >> 16 | 0x40U);
  return (U16)((bits + 0x7FFFU + (bits >> 16 & 1U)) >> 16);
}

DEVICE void store_element(GLOBAL U8* buffer, View view, U32 index, float x) {
  if (view.element == kElementF32) {
    floats_out(buffer, view)[index] = x;
  } else if (view.element == kElementF16) {
    STORE_HALF(x, (GLOBAL U16*)(buffer + view.offset) + index);
  } else {
    ((GLOBAL U16*)(buffer + view.offset))[index] = bf16_of(x);
  }
}

/// Values [first, first + size) of one row.
typedef struct {
  U32 row;
  U32 first;
  U32 size;
} Chunk;

DEVICE Chunk chunk_of(View view, U32 number, U32 chunk_size) {
  const U32 chunks = ceil_div(view.shape[3], chunk_size);
  const U32 first = number % chunks * chunk_size;
  const Chunk chunk = {number / chunks, first, smaller(view.shape[3] - first, chunk_size)};
  return chunk;
}

/// Keeps the run's first report. Any number of work-items may call it.
DEVICE void report(GLOBAL struct Fault* fault, U32 run, U32 kind, I32 begin, I32 end, U32 limit) {
  if (ATOMIC_EXCHANGE(&fault->run, run) == run) return;
  fault->kind = kind;
  fault->begin = begin;
  fault->end = end;
  fault->limit = limit;
}

#endif
