// a is x, b the filters and c the order of the tokens. If they are given, x is first multiplied by `before`, and the
// result by `after`. A group takes one head and one share of the tokens, and a work-item takes channels of that head.
#include "kernels/gpu/state_slots.cl"

DEVICE float factor_in(Pointer base, View view, U32 row, U32 channel) {
  return is_given(view) ? load_float(row_of(base, view, row), channel * view.strides[3]) : 1;
}

KERNEL_WITH(causal_conv, EXTRA(state) EXTRA(before) EXTRA(after)) {
  const U32 heads = state_view.shape[1];
  const U32 kept = state_view.shape[2];
  const U32 size = state_view.shape[3];
  const U32 head = GROUP_ID % heads;
  const Pointer order = data_of(c, args.c);
  const Pointer states = data_of(state, state_view);
  const TokenShare share = token_share(order, args.result.shape[1], GROUP_ID / heads);
  FOR_TASKS(channel, size) {
    const U32 in_slot = head * kept * size + channel;
    const Pointer taps = advanced(data_of(b, args.b), head * args.b.strides[2] + channel * args.b.strides[3], 4);
    for (U32 token = share.begin; token < share.end; ++token) {
      const U32 from = in_slot + order_of(order, token, kOrderSource) * state_view.strides[0];
      const U32 to = in_slot + order_of(order, token, kOrderDestination) * state_view.strides[0];
      const U32 row = token * heads + head;
      const float x = factor_in(a, args.a, row, channel) * factor_in(before, before_view, row, channel);

      float sum = load_float(taps, 0) * load_float(states, from);
      for (U32 tap = 1; tap <= kept; ++tap) {
        const float value = tap < kept ? load_float(states, from + tap * size) : x;
        sum += load_float(taps, tap * args.b.strides[1]) * value;
        store_float(states, to + (tap - 1) * size, value);
      }
      store_float(whole_row(result, args.result, row), channel, sum * factor_in(after, after_view, row, channel));
    }
  }
}
