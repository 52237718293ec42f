// Attention of the queries a over the keys b and the values c, within the ranges d, and through the page table
// or the mask if there is one. A group takes one token and up to kAttentionHeads heads that share their keys,
// and goes through the slots a chunk at a time.
//
// If `mode` is 0 it takes every part of the range. Otherwise `mode` groups take one part each, and the
// result is [token, head, part, (values, max_score, exp_sum)], for merge_parts.cl.
//
// KEY_ROOM and VALUE_ROOM are at least the size of a key and of a value, and multiples of VECTOR.
// VALUE_ROOM is whole rounds of the group, since PoCL miscompiles add_values if some work-items skip it.
#include "kernels/gpu/context_parts.cl"

#define FOR_HEADS(h) UNROLL for (U32 h = 0; h < kAttentionHeads; ++h)
#define CHUNK_VECTORS (kAttentionChunk / VECTOR)

/// Values from `first` on of the row that starts at `row`, and zeros beyond its end.
DEVICE Floats load_run(Pointer base, View view, U32 row, U32 first) {
  if (view.element == kElementQ8_0) {
    const Pointer block = coded_block(base, view, row + first);
    const Words codes = load_bytes(block, 2 + first % CODED_VALUES);
    return FLOATS_OF_INTEGERS((codes ^ 128U) - 128U) * load_half(block, 0);
  }
  if (view.strides[3] == 1 && first + VECTOR <= view.shape[3]) {
    const Pointer data = data_of(base, view);
    if (view.element == kElementF32) return load_floats(data, row + first);
    return view.element == kElementF16 ? load_halves(data, row + first) : FLOATS_OF_BITS(load_shorts(data, row + first) << 16);
  }
  Floats run = FLOATS(0);
  UNROLL for (U32 i = 0; i < VECTOR; ++i) {
    if (first + i < view.shape[3]) LANE(run, i) = load_element(base, view, row + (first + i) * view.strides[3]);
  }
  return run;
}

STRUCT(Attending) {
  Floats queries[KEY_ROOM / VECTOR][kAttentionHeads];
  /// [share][vector][head]. Each share of a chunk's slots has its own sums, so that all work-items have work.
  Floats accumulators[VALUE_ROOM / VECTOR][kAttentionHeads];
  Floats weights[kAttentionHeads][CHUNK_VECTORS];
  // Of the part so far: the highest score, the share that earlier chunks keep, and the sum of the weights.
  float max_scores[kAttentionHeads];
  float rescales[kAttentionHeads];
  Softmax whole[kAttentionHeads];
  float exp_sums[kAttentionHeads];
  U32 slots[kAttentionChunk];     ///< Where the chunk's slots lie in the cache.
  float biases[kAttentionChunk];  ///< What the mask adds to their scores.
};
DECLARE_LOCAL(Attending, attending)
#define WEIGHT(head, slot) LOCAL_LANE(IN(attending).weights[head][(slot) / VECTOR], (slot) % VECTOR)

/// `start` is that of the group's head in slot 0. Fills whole vectors, with scores that weigh nothing after the first `count`.
DEVICE void score(LOCAL(Attending) attending, Pointer base, View keys, U32 start, U32 count,
                  float scale) {
  FOR_TASKS(slot, ceil_div(count, VECTOR) * VECTOR) {
    Floats sums[kAttentionHeads];
    FOR_HEADS(h) sums[h] = FLOATS(0);
    for (U32 i = 0; slot < count && i < keys.shape[3]; i += VECTOR) {
      const Floats key = load_run(base, keys, start + IN(attending).slots[slot] * keys.strides[1], i);
      FOR_HEADS(h) sums[h] = MULTIPLY_ADD(key, IN(attending).queries[i / VECTOR][h], sums[h]);
    }
    FOR_HEADS(h) WEIGHT(h, slot) = slot < count ? scale * sum_of_lanes(sums[h]) + IN(attending).biases[slot] : -INFINITY;
  }
}

/// Turns scores into weights, and sets the share that the part's earlier sums keep.
DEVICE void weigh(LOCAL(Attending) attending, U32 count) {
  const U32 vectors = ceil_div(count, VECTOR);
  if (LOCAL_ID < kAttentionHeads) {
    Floats max_scores = FLOATS(IN(attending).max_scores[LOCAL_ID]);
    for (U32 i = 0; i < vectors; ++i) max_scores = fmax(max_scores, IN(attending).weights[LOCAL_ID][i]);
    const float max_score = max_of_lanes(max_scores);
    IN(attending).rescales[LOCAL_ID] = exp(IN(attending).max_scores[LOCAL_ID] - max_score);
    IN(attending).max_scores[LOCAL_ID] = max_score;
  }
  BARRIER();
  FOR_TASKS(task, vectors * kAttentionHeads) {
    const U32 h = task % kAttentionHeads;
    const U32 i = task / kAttentionHeads;
    IN(attending).weights[h][i] = exp(IN(attending).weights[h][i] - IN(attending).max_scores[h]);
  }
}

DEVICE void add_values(LOCAL(Attending) attending, Pointer base, View values, U32 start, U32 count,
                       U32 shares) {
  const U32 vectors = ceil_div(values.shape[3], VECTOR);
  // Spare tasks get no slots, rather than being left out: PoCL miscompiles that form of this loop.
  FOR_TASKS(task, VALUE_ROOM / VECTOR) {
    Floats sums[kAttentionHeads];
    FOR_HEADS(h) sums[h] = IN(attending).accumulators[task][h] * IN(attending).rescales[h];
    for (U32 slot = task < shares * vectors ? task / vectors : count; slot < count; slot += shares) {
      const Floats value =
          load_run(base, values, start + IN(attending).slots[slot] * values.strides[1], task % vectors * VECTOR);
      FOR_HEADS(h) sums[h] = MULTIPLY_ADD(value, FLOATS(WEIGHT(h, slot)), sums[h]);
    }
    FOR_HEADS(h) IN(attending).accumulators[task][h] = sums[h];
  }
  if (LOCAL_ID < kAttentionHeads) {
    Floats exp_sums = FLOATS(0);
    for (U32 i = 0; i < ceil_div(count, VECTOR); ++i) exp_sums += IN(attending).weights[LOCAL_ID][i];
    IN(attending).exp_sums[LOCAL_ID] =
        IN(attending).exp_sums[LOCAL_ID] * IN(attending).rescales[LOCAL_ID] + sum_of_lanes(exp_sums);
  }
}

DEVICE float mask_value(Pointer base, View mask, U32 token, U32 column) {
  if (!is_given(mask)) return 0;
  return column < mask.shape[3] ? load_element(base, mask, token * mask.strides[2] + column) : -INFINITY;
}

KERNEL_WITH(attention, EXTRA(page_table) EXTRA(mask)) {
  NEW_LOCAL(Attending, attending);
  const U32 all_heads = args.a.shape[2];
  const U32 groups = args.b.shape[2];
  const U32 family = all_heads / groups;  // The heads that share their keys.
  const U32 batches = ceil_div(family, kAttentionHeads);
  const U32 size = args.c.shape[3];
  const U32 vectors = ceil_div(size, VECTOR);
  const U32 shares = smaller(VALUE_ROOM / VECTOR / vectors, 16);
  const bool split = args.mode != 0;

  const U32 job = split ? GROUP_ID / args.mode : GROUP_ID;
  const U32 token = job / batches / groups;
  const U32 group = job / batches % groups;
  const U32 first_head = group * family + job % batches * kAttentionHeads;
  const U32 heads = smaller((group + 1) * family - first_head, kAttentionHeads);
  const Paging paging = paging_of(page_table, page_table_view, args.b, fault, args.run);
  const Range range = range_of(d, args.d, token, paging.slots, fault, args.run);
  const U32 first_part = split ? GROUP_ID % args.mode : 0;
  const U32 last_part = split ? smaller(first_part + 1, range.parts) : range.parts;

  FOR_TASKS(task, ceil_div(args.a.shape[3], VECTOR) * kAttentionHeads) {
    const U32 h = task % kAttentionHeads;
    const U32 row = token * args.a.strides[1] + (first_head + h) * args.a.strides[2];
    IN(attending).queries[task / kAttentionHeads][h] =
        h < heads ? load_run(a, args.a, row, task / kAttentionHeads * VECTOR) : FLOATS(0);
  }
  if (LOCAL_ID < kAttentionHeads) IN(attending).whole[LOCAL_ID] = empty_softmax();

  for (U32 part = first_part; part < last_part; ++part) {
    FOR_TASKS(task, VALUE_ROOM / VECTOR) FOR_HEADS(h) IN(attending).accumulators[task][h] = FLOATS(0);
    if (LOCAL_ID < kAttentionHeads) {
      IN(attending).max_scores[LOCAL_ID] = empty_softmax().max_score;
      IN(attending).exp_sums[LOCAL_ID] = 0;
    }
    BARRIER();

    const U32 begin = range.begin + part * range.part_size;
    const U32 end = smaller(begin + range.part_size, range.end);
    for (U32 slot = begin; slot < end; slot += kAttentionChunk) {
      const U32 count = smaller(end - slot, kAttentionChunk);
      FOR_TASKS(i, count) {
        IN(attending).slots[i] = stored_slot(paging, slot + i);
        IN(attending).biases[i] = mask_value(mask, mask_view, token, slot + i - range.begin);
      }
      BARRIER();
      score(attending, b, args.b, group * args.b.strides[2], count, args.number);
      BARRIER();
      weigh(attending, count);
      BARRIER();
      add_values(attending, c, args.c, group * args.c.strides[2], count, shares);
      BARRIER();
    }

    if (LOCAL_ID < kAttentionHeads) {
      IN(attending).whole[LOCAL_ID] =
          with_part(IN(attending).whole[LOCAL_ID], IN(attending).max_scores[LOCAL_ID], IN(attending).exp_sums[LOCAL_ID]);
    }
    BARRIER();
    FOR_TASKS(task, heads * size) {
      const U32 h = task / size;
      const U32 i = task % size;
      const U32 row = token * all_heads + first_head + h;
      float value = 0;
      for (U32 share = 0; share < shares; ++share) {
        value += LOCAL_LANE(IN(attending).accumulators[share * vectors + i / VECTOR][h], i % VECTOR);
      }
      const Pointer to = whole_row(result, args.result, split ? row * args.mode + part : row);
      const Softmax whole = IN(attending).whole[h];
      if (split) {
        store_float(to, i, value);
        if (i == 0) {
          store_float(to, size, IN(attending).max_scores[h]);
          store_float(to, size + 1, IN(attending).exp_sums[h]);
        }
      } else {
        if (i == 0 && args.result.shape[3] > size) store_float(to, size, log_sum_exp(whole.max_score, whole.exp_sum));
        store_float(to, i, merged_value(whole, part == 0 ? 0 : load_float(to, i), value, part + 1 == range.parts));
      }
    }
    BARRIER();
  }
}
