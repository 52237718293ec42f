// Attention of the queries a over the keys b and the values c, at the slots that d lists. A group takes one head
// of one token, and goes through the list a chunk at a time. Each work-item keeps its own columns of the result.
#include "kernels/gpu/views.cl"

DEVICE float cached_element(Pointer base, View view, U32 index) {
  if (view.element != kElementQ8_0) return load_element(base, view, index);
  const Pointer block = coded_block(base, view, index);
  return F32((I32(load_byte(block, 2 + index % CODED_VALUES)) ^ 128) - 128) * load_half(block, 0);
}

STRUCT(ListedChunk) {
  float scores[kAttentionChunk];
  I32 slots[kAttentionChunk];
};
DECLARE_LOCAL(ListedChunk, chunk)

KERNEL(sparse_attention) {
  NEW_LOCAL(ListedChunk, chunk);
  const U32 heads = args.a.shape[2];
  const U32 token = GROUP_ID / heads;
  const U32 group = GROUP_ID % heads / (heads / args.b.shape[2]);
  const U32 listed = args.d.shape[3];
  const U32 size = args.result.shape[3];
  const Pointer query = row_of(a, args.a, GROUP_ID);
  const Pointer to = whole_row(result, args.result, GROUP_ID);

  float max_score = -FLT_MAX;
  float exp_sum = 0;
  for (U32 first = 0; first < listed; first += kAttentionChunk) {
    const U32 count = smaller(listed - first, kAttentionChunk);
    FOR_TASKS(i, count) {
      const I32 slot = chosen_index(d, args.d, token * listed + first + i);
      const bool is_seen = U32(slot) < args.b.shape[1];
      if (!is_seen && slot != -1) report(fault, args.run, kFaultListedSlot, slot, 0, args.b.shape[1]);
      const U32 key = U32(slot) * args.b.strides[1] + group * args.b.strides[2];
      float product = 0;
      for (U32 j = 0; j < (is_seen ? args.a.shape[3] : 0); ++j)
        product += load_float(query, j * args.a.strides[3]) * cached_element(b, args.b, key + j * args.b.strides[3]);
      IN(chunk).slots[i] = is_seen ? slot : -1;
      IN(chunk).scores[i] = is_seen ? args.number * product : -INFINITY;
    }
    BARRIER();
    const float old_max = max_score;
    for (U32 i = 0; i < count; ++i) max_score = fmax(max_score, IN(chunk).scores[i]);
    BARRIER();
    FOR_TASKS(i, count) IN(chunk).scores[i] = exp(IN(chunk).scores[i] - max_score);
    BARRIER();
    const float rescale = exp(old_max - max_score);
    exp_sum *= rescale;
    for (U32 i = 0; i < count; ++i) exp_sum += IN(chunk).scores[i];
    FOR_TASKS(column, size) {
      const U32 start = group * args.c.strides[2] + column * args.c.strides[3];
      float sum = first == 0 ? 0 : load_float(to, column) * rescale;
      for (U32 i = 0; i < count; ++i) {
        if (IN(chunk).slots[i] >= 0) sum += IN(chunk).scores[i] * cached_element(c, args.c, start + U32(IN(chunk).slots[i]) * args.c.strides[1]);
      }
      store_float(to, column, first + count < listed || exp_sum == 0 ? sum : sum / exp_sum);
    }
    BARRIER();
  }
}
