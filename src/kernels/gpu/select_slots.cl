// The indexer: a, b, c and d are the queries, the keys, the ranges and the page table. `mode` is the size of a
// block, and `count` the number of blocks to choose.
//
// A group takes one of the tokens from `share` on, and one row of `scores`. Each work-item scores a run of the blocks,
// and reads no other scores. Scores are not negative, so their bits are ordered as they are. The group finds the
// lowest chosen score a bit at a time.
#include "kernels/gpu/context_parts.cl"

DEVICE float block_score(Pointer queries, View q, U32 token, Pointer keys, View k, U32 row) {
  float score = 0;
  for (U32 head = 0; head < q.shape[2]; ++head) {
    const Pointer query = row_of(queries, q, token * q.shape[2] + head);
    float product = 0;
    for (U32 i = 0; i < q.shape[3]; ++i)
      product += load_float(query, i * q.strides[3]) * load_element(keys, k, row * k.strides[2] + i * k.strides[3]);
    score += product > 0 ? product : 0;
  }
  return score;
}

DEVICE U32 count_from(Pointer scores, U32 first, U32 end, U32 lowest_bits) {
  U32 count = 0;
  for (U32 i = first; i < end; ++i) count += load_word(scores, i) >= lowest_bits ? 1 : 0;
  return count;
}

/// For each work-item: how many of its blocks score above the lowest chosen score, and how many have that score.
STRUCT(Tallies) { U32 counts[2][GROUP]; };
DECLARE_LOCAL(Tallies, tallies)
CONSTANT(kAbove, 0);
CONSTANT(kEqual, 1);

DEVICE U32 sum_before(LOCAL(Tallies) tallies, U32 which, U32 end) {
  U32 sum = 0;
  for (U32 i = 0; i < end; ++i) sum += IN(tallies).counts[which][i];
  return sum;
}

KERNEL_WITH(select_slots, EXTRA(scores)) {
  NEW_LOCAL(Tallies, tallies);
  const U32 block = args.mode;
  const U32 width = args.result.shape[3];
  View cache = args.b;
  cache.shape[1] = args.b.shape[2] * block;
  Paging paging = paging_of(d, args.d, cache, fault, args.run);
  paging.fault_kind = kFaultSelectedPage;
  const Pointer own = whole_row(scores, scores_view, GROUP_ID);

  const U32 token = args.share + GROUP_ID;
  const Range range = range_of(c, args.c, token, paging.slots, fault, args.run);
  const bool is_valid = range.begin % block == 0 && range.end - range.begin <= cache.shape[1];
  if (!is_valid) report(fault, args.run, kFaultRange, I32(range.begin), I32(range.end), paging.slots);
  const U32 size = is_valid ? range.end - range.begin : 0;
  const U32 blocks = size / block;
  const U32 chosen = smaller(blocks, args.count);
  const U32 first = smaller(LOCAL_ID * ceil_div(blocks, GROUP), blocks);
  const U32 end = smaller(first + ceil_div(blocks, GROUP), blocks);
  for (U32 i = first; i < end; ++i) {
    const U32 row = stored_slot(paging, range.begin + i * block) / block;
    store_float(own, i, blocks > chosen ? block_score(a, args.a, token, b, args.b, row) : 0);
  }

  U32 lowest = 0;
  for (U32 bit = blocks > chosen ? 1U << 30 : 0; bit != 0; bit >>= 1) {
    IN(tallies).counts[kAbove][LOCAL_ID] = count_from(own, first, end, lowest | bit);
    BARRIER();
    lowest |= sum_before(tallies, kAbove, GROUP) >= chosen ? bit : 0;
    BARRIER();
  }
  IN(tallies).counts[kAbove][LOCAL_ID] = count_from(own, first, end, lowest + 1);
  IN(tallies).counts[kEqual][LOCAL_ID] = count_from(own, first, end, lowest) - IN(tallies).counts[kAbove][LOCAL_ID];
  BARRIER();

  // The earliest of the blocks with the lowest score fill what the better ones leave.
  const U32 ties = chosen - sum_before(tallies, kAbove, GROUP);
  U32 earlier_ties = sum_before(tallies, kEqual, LOCAL_ID);
  const Pointer to = whole_row(result, args.result, token);
  U32 place = (sum_before(tallies, kAbove, LOCAL_ID) + smaller(earlier_ties, ties)) * block;
  for (U32 i = first; i < end; ++i) {
    const U32 bits = load_word(own, i);
    const U32 taken = bits > lowest || (bits == lowest && earlier_ties < ties) ? block : 0;
    earlier_ties += bits == lowest ? 1 : 0;
    for (U32 j = 0; j < taken; ++j) store_word(to, place + j, stored_slot(paging, range.begin + i * block + j));
    place += taken;
  }
  FOR_TASKS(i, width - chosen * block) {
    store_word(to, chosen * block + i, i < size % block ? stored_slot(paging, range.begin + blocks * block + i) : ~0U);
  }
}
