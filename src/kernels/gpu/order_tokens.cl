// Finds out from the slots a which tokens depend on which, so that sequences can run side by side; see
// state_slots.cl. There is one group. A slot that is not below `count` is reported as a fault of the kind in `mode`,
// and then no token runs. It also zeroes `arrivals`, for recurrence.cl.
#include "kernels/gpu/state_slots.cl"

KERNEL_WITH(order_tokens, EXTRA(arrivals)) {
  const U32 tokens = args.a.shape[2];
  const Pointer order = data_of(result, args.result);
  FOR_TASKS(i, arrivals_view.shape[3]) store_word(data_of(arrivals, arrivals_view), i, 0);
  FOR_TASKS(i, 2 * tokens) store_word(order, i / 2 * kOrderWords + i % 2, U32(chosen_index(a, args.a, i)));
  GLOBAL_BARRIER();

  FOR_TASKS(token, tokens) {
    const U32 source = order_of(order, token, kOrderSource);
    const U32 destination = order_of(order, token, kOrderDestination);
    U32 producer = token;
    U32 earliest = token;  // Of the tokens that must run before this one.
    for (U32 other = 0; other < token; ++other) {
      const U32 written = order_of(order, other, kOrderDestination);
      if (written == source) producer = other;
      if (written == source || written == destination || order_of(order, other, kOrderSource) == destination)
        earliest = smaller(earliest, other);
    }
    store_word(order, token * kOrderWords + kOrderProducer, producer);
    store_word(order, token * kOrderWords + kOrderCut, earliest);
  }
  GLOBAL_BARRIER();

  if (LOCAL_ID != 0) return;
  U32 cut = tokens;
  for (U32 i = 0; i < 2 * tokens && cut != 0; ++i) {
    const U32 slot = order_of(order, i / 2, i % 2);
    if (slot < args.count) continue;
    report(fault, args.run, args.mode, I32(slot), 0, args.count);
    cut = 0;
  }
  store_word(order, tokens * kOrderWords + kOrderCut, cut);
  U32 earliest = tokens;
  U32 token = tokens;
  do {  // With the test at the top, lavapipe loads once more, from before the buffer.
    --token;
    earliest = smaller(earliest, order_of(order, token, kOrderCut));
    if (earliest == token) cut = smaller(cut, token);
    store_word(order, token * kOrderWords + kOrderCut, cut);
  } while (token > 0);
}
