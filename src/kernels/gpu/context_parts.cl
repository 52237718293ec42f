// A token's range of slots is cut into parts, each with a softmax of its own, which are merged in order.
// The cut depends on the range alone, so the bits are the same whether one group takes all parts or each
// has its own.
#ifndef KEEL_CONTEXT_PARTS_CL
#define KEEL_CONTEXT_PARTS_CL
#include "kernels/gpu/views.cl"

STRUCT(Range) {
  U32 begin;
  U32 end;
  U32 part_size;
  U32 parts;  ///< At least 1.
};

/// Where the slots that the ranges count lie in the cache.
STRUCT(Paging) {
  Pointer table;
  U32 stride;
  U32 is_paged;
  U32 pages;  ///< In the cache.
  U32 slots;  ///< That the ranges can reach.
  Pointer fault;
  U32 run;
  U32 fault_kind;
};

/// Plain attention has no page table, and then the table's view is all zeros.
DEVICE Paging paging_of(Pointer base, View table, View keys, Pointer fault, U32 run) {
  const U32 entries = table.live_word != 0 ? load_word(fault, table.live_word) : table.shape[3];
  const Paging paging = {data_of(base, table),
                         table.strides[3],
                         table.shape[0],
                         keys.shape[1] / kSlotsInPage,
                         table.shape[0] != 0 ? entries * kSlotsInPage : keys.shape[1],
                         fault,
                         run,
                         kFaultPage};
  return paging;
}

/// A page that the cache does not have is reported, and taken as the first.
DEVICE U32 stored_slot(Paging paging, U32 slot) {
  if (paging.is_paged == 0) return slot;
  const I32 page = I32(load_word(paging.table, slot / kSlotsInPage * paging.stride));
  if (U32(page) < paging.pages) return U32(page) * kSlotsInPage + slot % kSlotsInPage;
  report(paging.fault, paging.run, paging.fault_kind, page, 0, paging.pages);
  return 0;
}

/// A range that is not one of the slots is reported, and taken as empty.
DEVICE Range range_of(Pointer base, View ranges, U32 token, U32 slots, Pointer fault,
                      U32 run) {
  I32 begin = load_integer(base, ranges, token * ranges.strides[2]);
  I32 end = load_integer(base, ranges, token * ranges.strides[2] + ranges.strides[3]);
  if (begin < 0 || begin > end || U32(end) > slots) {
    report(fault, run, kFaultRange, begin, end, slots);
    begin = end = 0;
  }
  const U32 size = U32(end - begin);
  const U32 part_size =
      larger(ceil_div(size, kMostContextParts * kAttentionChunk) * kAttentionChunk, kLeastContextPart);
  const Range range = {U32(begin), U32(end), part_size, larger(ceil_div(size, part_size), 1)};
  return range;
}

/// The softmax of the parts so far, and how the last was added.
STRUCT(Softmax) {
  float max_score;  ///< The highest score.
  float exp_sum;    ///< The sum of exp(score - max_score).
  float old_share;
  float new_share;
};

DEVICE Softmax empty_softmax(void) {
  const Softmax empty = {-FLT_MAX, 0, 0, 0};
  return empty;
}

DEVICE Softmax with_part(Softmax whole, float max_score, float exp_sum) {
  const float highest = fmax(whole.max_score, max_score);
  const float old_share = exp(whole.max_score - highest);
  const float new_share = exp(max_score - highest);
  const Softmax merged = {highest, whole.exp_sum * old_share + exp_sum * new_share, old_share, new_share};
  return merged;
}

DEVICE float merged_value(Softmax whole, float before, float part, bool is_last) {
  const float value = before * whole.old_share + part * whole.new_share;
  return is_last && whole.exp_sum != 0 ? value / whole.exp_sum : value;
}

/// A result whose rows are longer than the values takes this after them, for sinks.cl.
DEVICE float log_sum_exp(float max_score, float exp_sum) { return max_score + log(exp_sum); }

#endif
