// RoPE on the queries a and on the keys, by the positions b and the frequencies c, and the storing of keys
// and values in their caches. `mode` is 1 if pairs are adjacent. A block takes kRopeHeads heads of one token;
// the heads of the three are numbered in a row.
#pragma once

#include "kernels/gpu/views.cl"

/// Whether the token's slot is in both caches, and no later token has it. The whole block must call it.
DEVICE bool owns_slot(const Parameters& p, U32 token, I32 slot) {
  const View& slots = view_at(p, kSlots);
  bool taken = false;
  for (U32 later = token + 1 + threadIdx.x; later < slots.shape[3]; later += kBlockThreads)
    taken = taken || start_of<const I32>(p, kSlots)[later * slots.strides[3]] == slot;
  if (__syncthreads_or(taken) != 0) return false;
  const U32 limit = view_at(p, kKeyCache).shape[1];
  if (static_cast<U32>(slot) < limit) return true;
  report(fault_of(p), p.args.run, kFaultScatter, slot, 0, limit);
  return false;
}

DEVICE void rotate_store(const Parameters& p) {
  const U32 heads = p.args.a.shape[2];
  const U32 groups = view_at(p, kKeys).shape[2];
  const U32 size = p.args.a.shape[3];
  const U32 batches = ceil_div(heads + 2 * groups, kRopeHeads);
  const U32 token = blockIdx.x / batches;
  const U32 first_head = blockIdx.x % batches * kRopeHeads;
  const I32 slot = start_of<const I32>(p, kSlots)[token * view_at(p, kSlots).strides[3]];
  const auto position = static_cast<float>(start_of<const I32>(p, kB)[token * p.args.b.strides[3]]);
  const bool stores = owns_slot(p, token, slot);

  // Values that do not rotate are taken in twos as well.
  FOR_TASKS(task, smaller(heads + 2 * groups - first_head, kRopeHeads) * (size / 2)) {
    const U32 number = first_head + task / (size / 2);
    const U32 pair = task % (size / 2);
    const bool is_query = number < heads;
    const bool is_value = number >= heads + groups;
    if (!is_query && !stores) continue;
    const U32 head = is_query ? number : (number - heads) % groups;
    const U32 cached = is_value ? kValues : kKeys;
    const U32 from = is_query ? U32{kA} : cached;
    const U32 to = is_query ? U32{kResult} : cached + (kKeyCache - kKeys);

    const U32 pairs = is_value ? 0 : p.args.c.shape[3];
    const bool apart = pair < pairs && p.args.mode != 1;
    const U32 first = apart ? pair : 2 * pair;
    const U32 second = apart ? pair + pairs : first + 1;
    const View& source = view_at(p, from);
    const float* in = start_of<const float>(p, from) + token * source.strides[1] + head * source.strides[2];
    float x = in[first * source.strides[3]];
    float y = in[second * source.strides[3]];
    if (pair < pairs) {
      const float angle = position * start_of<const float>(p, kC)[pair * p.args.c.strides[3]];
      const float cosine = p.args.number * cosf(angle);
      const float sine = p.args.number * sinf(angle);
      const float turned = x * cosine - y * sine;
      y = x * sine + y * cosine;
      x = turned;
    }
    const U32 row = is_query ? token * heads + head : static_cast<U32>(slot) * groups + head;
    store_element(buffer_at(p, to), view_at(p, to), row * size + first, x);
    store_element(buffer_at(p, to), view_at(p, to), row * size + second, y);
  }
}
