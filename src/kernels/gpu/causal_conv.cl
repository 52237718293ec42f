// a is x, b the filters and c the slots. A group takes one head, and a work-item takes channels of that head
// through all tokens.
#include "kernels/gpu/state_slots.cl"

KERNEL_WITH(causal_conv, EXTRA(state)) {
  const U32 head = GROUP_ID;
  const U32 heads = state_view.shape[1];
  const U32 kept = state_view.shape[2];
  const U32 size = state_view.shape[3];
  FOR_TASKS(channel, size) {
    GLOBAL float* in_first_slot = floats_out(state, state_view) + head * kept * size + channel;
    GLOBAL const float* filter = floats_in(b, args.b) + head * args.b.strides[2] + channel * args.b.strides[3];
    for (U32 token = 0; token < args.result.shape[1]; ++token) {
      const StateSlots chosen = state_slots(c, args.c, token, state_view.shape[0], fault, args.run, kFaultConv);
      if (!chosen.are_valid) break;
      GLOBAL const float* from = in_first_slot + chosen.source * state_view.strides[0];
      GLOBAL float* to = in_first_slot + chosen.destination * state_view.strides[0];
      const U32 row = token * heads + head;
      const float x = floats_in(a, args.a)[row_start(args.a, row) + channel * args.a.strides[3]];

      float sum = filter[0] * from[0];
      for (U32 tap = 1; tap <= kept; ++tap) {
        const float input = tap < kept ? from[tap * size] : x;
        sum += filter[tap * args.b.strides[1]] * input;
        to[(tap - 1) * size] = input;
      }
      floats_out(result, args.result)[row * size + channel] = sum;
    }
  }
}
