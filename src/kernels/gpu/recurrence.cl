// The gated delta rule, or the selective scan, as `mode` says. a, b, c and d are the queries, the keys, the values
// and log_decay. A group takes one head, and a work-item takes columns of that head's matrix through all tokens.
// No column depends on another, so no work-item waits.
#include "kernels/gpu/state_slots.cl"

KERNEL_WITH(recurrence, EXTRA(betas) EXTRA(state) EXTRA(slots)) {
  const U32 head = GROUP_ID;
  const U32 heads = state_view.shape[1];
  const U32 key_size = state_view.shape[2];
  const U32 size = state_view.shape[3];
  const U32 key_heads = args.a.shape[2];
  const U32 key_head = args.mode == kDeltaRuleTiled ? head % key_heads : head / (heads / key_heads);
  const U32 recalled_rows = args.mode == kSelectiveScan ? 0 : key_size;
  const U32 fault_kind = args.mode == kSelectiveScan ? kFaultScan : kFaultDeltaRule;
  FOR_TASKS(column, size) {
    GLOBAL float* in_first_slot = floats_out(state, state_view) + head * key_size * size + column;
    for (U32 token = 0; token < args.result.shape[1]; ++token) {
      const StateSlots chosen =
          state_slots(slots, slots_view, token, state_view.shape[0], fault, args.run, fault_kind);
      if (!chosen.are_valid) break;
      GLOBAL const float* from = in_first_slot + chosen.source * state_view.strides[0];
      GLOBAL float* to = in_first_slot + chosen.destination * state_view.strides[0];
      const U32 key_row = token * key_heads + key_head;
      GLOBAL const float* q = floats_in(a, args.a) + row_start(args.a, key_row);
      GLOBAL const float* k = floats_in(b, args.b) + row_start(args.b, key_row);
      const U32 row = token * heads + head;
      const float v = floats_in(c, args.c)[row_start(args.c, row) + column * args.c.strides[3]];
      const float decay = exp(floats_in(d, args.d)[row_start(args.d, token) + head * args.d.strides[3]]);
      const float beta =
          floats_in(betas, betas_view)[row_start(betas_view, token) + head * betas_view.strides[3]];

      float recalled = 0;
      for (U32 i = 0; i < recalled_rows; ++i) recalled += k[i * args.b.strides[3]] * from[i * size];
      const float delta = beta * (v - decay * recalled);
      float sum = 0;
      for (U32 i = 0; i < key_size; ++i) {
        const float updated = decay * from[i * size] + k[i * args.b.strides[3]] * delta;
        to[i * size] = updated;
        sum += q[i * args.a.strides[3]] * updated;
      }
      floats_out(result, args.result)[row * size + column] = args.number * sum;
    }
  }
}
