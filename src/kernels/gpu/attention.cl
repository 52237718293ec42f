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
DEVICE Floats load_run(GLOBAL const U8* buffer, View view, U32 row, U32 first) {
  if (view.element == kElementQ8_0) {
    GLOBAL const U8* block = buffer + coded_block(view, row + first);
    const Words codes = WIDEN(LOAD_LANES(block + 2 + first % CODED_VALUES));
    return FLOATS_OF_INTEGERS((codes ^ 128U) - 128U) * LOAD_HALF(block);
  }
  if (view.strides[3] == 1 && first + VECTOR <= view.shape[3]) {
    if (view.element == kElementF32) return LOAD_LANES(floats_in(buffer, view) + row + first);
    GLOBAL const U16* at = (GLOBAL const U16*)(buffer + view.offset) + row + first;
    return view.element == kElementF16 ? LOAD_HALVES(at) : FLOATS_OF_BITS(WIDEN(LOAD_LANES(at)) << 16);
  }
  float lanes[VECTOR];
  for (U32 i = 0; i < VECTOR; ++i) {
    lanes[i] =
        first + i < view.shape[3] ? load_element(buffer, view, row + (first + i) * view.strides[3]) : 0;
  }
  return LOAD_LANES(lanes);
}

typedef struct {
  Floats queries[kAttentionHeads][KEY_ROOM / VECTOR];
  /// [head][share][vector]. Each share of a chunk's slots has its own sums, so that all work-items have work.
  Floats accumulators[kAttentionHeads][VALUE_ROOM / VECTOR];
  Floats weights[kAttentionHeads][CHUNK_VECTORS];
  // Of the part so far: the highest score, the share that earlier chunks keep, and the sum of the weights.
  float max_scores[kAttentionHeads];
  float rescales[kAttentionHeads];
  Softmax whole[kAttentionHeads];
  float exp_sums[kAttentionHeads];
  U32 slots[kAttentionChunk];  ///< Where the chunk's slots lie in the cache.
  float biases[kAttentionChunk];  ///< What the mask adds to their scores.
} Shared;

DEVICE IN_LOCAL float* weights_of(IN_LOCAL Shared* shared, U32 head) {
  return (IN_LOCAL float*)shared->weights[head];
}

/// `start` is that of the group's head in slot 0. Fills whole vectors, with scores that weigh nothing after the first `count`.
DEVICE void score(IN_LOCAL Shared* shared, GLOBAL const U8* buffer, View keys, U32 start, U32 count,
                  float scale) {
  FOR_TASKS(slot, ceil_div(count, VECTOR) * VECTOR) {
    Floats sums[kAttentionHeads];
    FOR_HEADS(h) sums[h] = FLOATS(0);
    for (U32 i = 0; slot < count && i < keys.shape[3]; i += VECTOR) {
      const Floats key = load_run(buffer, keys, start + shared->slots[slot] * keys.strides[1], i);
      FOR_HEADS(h) sums[h] = MULTIPLY_ADD(key, shared->queries[h][i / VECTOR], sums[h]);
    }
    FOR_HEADS(h) weights_of(shared, h)[slot] = slot < count ? scale * sum_of_lanes(sums[h]) + shared->biases[slot] : -INFINITY;
  }
}

/// Turns scores into weights, and sets the share that the part's earlier sums keep.
DEVICE void weigh(IN_LOCAL Shared* shared, U32 count) {
  const U32 vectors = ceil_div(count, VECTOR);
  if (LOCAL_ID < kAttentionHeads) {
    Floats max_scores = FLOATS(shared->max_scores[LOCAL_ID]);
    for (U32 i = 0; i < vectors; ++i) max_scores = fmax(max_scores, shared->weights[LOCAL_ID][i]);
    const float max_score = max_of_lanes(max_scores);
    shared->rescales[LOCAL_ID] = exp(shared->max_scores[LOCAL_ID] - max_score);
    shared->max_scores[LOCAL_ID] = max_score;
  }
  BARRIER();
  FOR_TASKS(task, vectors * kAttentionHeads) {
    IN_LOCAL Floats* weights = &shared->weights[task % kAttentionHeads][task / kAttentionHeads];
    *weights = exp(*weights - shared->max_scores[task % kAttentionHeads]);
  }
}

DEVICE void add_values(IN_LOCAL Shared* shared, GLOBAL const U8* buffer, View values, U32 start, U32 count,
                       U32 shares) {
  const U32 vectors = ceil_div(values.shape[3], VECTOR);
  // Spare tasks get no slots, rather than being left out: PoCL miscompiles that form of this loop.
  FOR_TASKS(task, VALUE_ROOM / VECTOR) {
    Floats sums[kAttentionHeads];
    FOR_HEADS(h) sums[h] = shared->accumulators[h][task] * shared->rescales[h];
    for (U32 slot = task < shares * vectors ? task / vectors : count; slot < count; slot += shares) {
      const Floats value =
          load_run(buffer, values, start + shared->slots[slot] * values.strides[1], task % vectors * VECTOR);
      FOR_HEADS(h) sums[h] = MULTIPLY_ADD(value, FLOATS(weights_of(shared, h)[slot]), sums[h]);
    }
    FOR_HEADS(h) shared->accumulators[h][task] = sums[h];
  }
  if (LOCAL_ID < kAttentionHeads) {
    Floats exp_sums = FLOATS(0);
    for (U32 i = 0; i < ceil_div(count, VECTOR); ++i) exp_sums += shared->weights[LOCAL_ID][i];
    shared->exp_sums[LOCAL_ID] =
        shared->exp_sums[LOCAL_ID] * shared->rescales[LOCAL_ID] + sum_of_lanes(exp_sums);
  }
}

/// Without a mask, its view is all zeros.
DEVICE float bias_of(GLOBAL const U8* buffer, View mask, U32 token, U32 column) {
  if (mask.shape[0] == 0) return 0;
  return column < mask.shape[3] ? load_element(buffer, mask, token * mask.strides[2] + column) : -INFINITY;
}

KERNEL_WITH(attention, EXTRA(page_table) EXTRA(mask)) {
  LOCAL Shared shared;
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
    shared.queries[h][task / kAttentionHeads] =
        h < heads ? load_run(a, args.a, row, task / kAttentionHeads * VECTOR) : FLOATS(0);
  }
  if (LOCAL_ID < kAttentionHeads) shared.whole[LOCAL_ID] = empty_softmax();

  for (U32 part = first_part; part < last_part; ++part) {
    FOR_TASKS(task, VALUE_ROOM / VECTOR) FOR_HEADS(h) shared.accumulators[h][task] = FLOATS(0);
    if (LOCAL_ID < kAttentionHeads) {
      shared.max_scores[LOCAL_ID] = empty_softmax().max_score;
      shared.exp_sums[LOCAL_ID] = 0;
    }
    BARRIER();

    const U32 begin = range.begin + part * range.part_size;
    const U32 end = smaller(begin + range.part_size, range.end);
    for (U32 slot = begin; slot < end; slot += kAttentionChunk) {
      const U32 count = smaller(end - slot, kAttentionChunk);
      FOR_TASKS(i, count) {
        shared.slots[i] = stored_slot(paging, slot + i);
        shared.biases[i] = bias_of(mask, mask_view, token, slot + i - range.begin);
      }
      BARRIER();
      score(&shared, b, args.b, group * args.b.strides[2], count, args.number);
      BARRIER();
      weigh(&shared, count);
      BARRIER();
      add_values(&shared, c, args.c, group * args.c.strides[2], count, shares);
      BARRIER();
    }

    if (LOCAL_ID < kAttentionHeads) {
      shared.whole[LOCAL_ID] =
          with_part(shared.whole[LOCAL_ID], shared.max_scores[LOCAL_ID], shared.exp_sums[LOCAL_ID]);
    }
    BARRIER();
    FOR_TASKS(task, heads * size) {
      const U32 h = task / size;
      const U32 i = task % size;
      const U32 row = token * all_heads + first_head + h;
      float value = 0;
      for (U32 share = 0; share < shares; ++share) {
        value += ((IN_LOCAL float*)shared.accumulators[h])[share * vectors * VECTOR + i];
      }
      if (split) {
        GLOBAL float* out = floats_out(result, args.result) + (row * args.mode + part) * (size + 2);
        out[i] = value;
        if (i == 0) {
          out[size] = shared.max_scores[h];
          out[size + 1] = shared.exp_sums[h];
        }
      } else {
        GLOBAL float* out = floats_out(result, args.result) + row * args.result.shape[3] + i;
        if (i == 0 && args.result.shape[3] > size)
          out[size] = log_sum_exp(shared.whole[h].max_score, shared.whole[h].exp_sum);
        *out = merged_value(shared.whole[h], part == 0 ? 0 : *out, value, part + 1 == range.parts);
      }
    }
    BARRIER();
  }
}
