// The gated delta rule or the selective scan, as `mode` says, with all that a layer does around it. a, b and c are the
// queries, the keys and the values, and d is the order of the tokens. A group takes one head and one share of the tokens.
//
// Each of these steps is made only if its operands are given:
//
//   filters  The three pass through convolutions of `count` taps, with biases, and through SiLU.
//   gains    The queries and the keys are normalised, with the epsilon `factor`.
//   rates    step = softplus(decays + step_bias), and log_decay = step * rates. The delta rule then takes the sigmoid of
//            `betas`, and the scan takes the step.
//   skips    The values, times these, are added to the result.
//   gain     The result is normalised, with the epsilon `limit`.
//   gates    The result is gated, by the kMode... in `share`.
//
// Heads that share their keys also share the state of those keys' convolutions. The last group to finish advances it. Where
// a language cannot tell which that is, a second launch does it: one with `jobs` set.
#include "kernels/gpu/convolved.cl"
#include "kernels/gpu/group_sum.cl"

#define RECURRENT_TASKS (GROUP > kLargestRecurrentHead ? GROUP : kLargestRecurrentHead)

STRUCT(Token) {
  float queries[kLargestRecurrentHead];
  float keys[kLargestRecurrentHead];
  float values[kLargestRecurrentHead];
  float deltas[kLargestRecurrentHead];
  float sums[RECURRENT_TASKS];  ///< [part of the state's rows][column]
};
DECLARE_LOCAL(Token, current)

DEVICE float rms_factor(LOCAL(GroupSums) group_sums, float squares, U32 size, float epsilon) {
  return 1 / sqrt(group_sum(group_sums, squares) / F32(size) + epsilon);
}

DEVICE float sum_of_parts(LOCAL(Token) current, U32 parts, U32 size, U32 column) {
  float sum = 0;
  for (U32 part = 0; part < parts; ++part) sum += IN(current).sums[part * size + column];
  return sum;
}

/// Takes one token into a head's matrix, and leaves the parts of its output in `sums`.
DEVICE void update_state(LOCAL(Token) current, Pointer from, Pointer to, U32 key_size, U32 size, U32 parts, bool recalls,
                         float decay, float beta) {
  FOR_TASKS(task, parts * size) {
    float recalled = 0;
    for (U32 i = task / size; recalls && i < key_size; i += parts) recalled += IN(current).keys[i] * load_float(from, i * size + task % size);
    IN(current).sums[task] = recalled;
  }
  BARRIER();
  FOR_TASKS(column, size) {
    IN(current).deltas[column] = beta * (IN(current).values[column] - decay * sum_of_parts(current, parts, size, column));
  }
  BARRIER();
  FOR_TASKS(task, parts * size) {
    const U32 column = task % size;
    const float delta = IN(current).deltas[column];
    float sum = 0;
    // Four rows are loaded before any is stored, since the compiler cannot know that the slots are alike or apart.
    for (U32 first = task / size; first < key_size; first += 4 * parts) {
      float old[4];
      UNROLL for (U32 j = 0; j < 4; ++j) old[j] = load_float(from, (first + j * parts < key_size ? first + j * parts : first) * size + column);
      UNROLL for (U32 j = 0; j < 4; ++j) {
        const U32 i = first + j * parts;
        if (i >= key_size) continue;
        const float updated = decay * old[j] + IN(current).keys[i] * delta;
        store_float(to, i * size + column, updated);
        sum += IN(current).queries[i] * updated;
      }
    }
    IN(current).sums[task] = sum;
  }
  BARRIER();
}

#define SOURCE_OPERANDS(name) STRIP(name##_filters) STRIP(name##_bias) STRIP(name##_state)
#define SOURCE(name, base, view, head) source_of(base, view, ROWS(name##_filters), ROWS(name##_bias), ROWS(name##_state), head, args.count)

KERNEL_WITH(recurrence, SOURCE_OPERANDS(query) SOURCE_OPERANDS(key) SOURCE_OPERANDS(value) STRIP(query_gains) STRIP(key_gains)
            STRIP(decays) STRIP(betas) STRIP(step_bias) STRIP(rates) STRIP(state) STRIP(skips) STRIP(gain) STRIP(gates) STRIP(arrivals)) {
  NEW_LOCAL(Token, current);
  NEW_LOCAL(GroupSums, group_sums);
  const U32 heads = args.c.shape[2];
  const U32 size = args.c.shape[3];
  const U32 key_heads = args.a.shape[2];
  const U32 key_size = args.a.shape[3];
  const U32 family = heads / key_heads;
  const U32 head = GROUP_ID % heads;
  const U32 key_head = args.mode == kDeltaRuleTiled ? head % key_heads : head / family;
  const U32 parts = larger(GROUP / size, 1);
  const Pointer order = data_of(d, args.d);
  const TokenShare share = token_share(order, args.result.shape[1], GROUP_ID / heads);
  const Source queries = SOURCE(query, a, args.a, key_head);
  const Source keys = SOURCE(key, b, args.b, key_head);
  const Source values = SOURCE(value, c, args.c, head);
  const bool only_advances = args.jobs != 0;

  for (U32 token = share.begin; token < share.end && !only_advances; ++token) {
    float query_squares = 0;
    float key_squares = 0;
    FOR_TASKS(i, key_size) {
      const float query = source_value(queries, order, token, i);
      const float key = source_value(keys, order, token, i);
      IN(current).queries[i] = query;
      IN(current).keys[i] = key;
      query_squares += query * query;
      key_squares += key * key;
    }
    FOR_TASKS(i, size) IN(current).values[i] = source_value(values, order, token, i);
    const float query_factor = rms_factor(group_sums, query_squares, key_size, args.factor);
    const float key_factor = rms_factor(group_sums, key_squares, key_size, args.factor);
    FOR_TASKS(i, has_rows(ROWS(key_gains)) ? key_size : 0) {
      IN(current).queries[i] = IN(current).queries[i] * query_factor * value_in(ROWS(query_gains), 0, 0, i);
      IN(current).keys[i] = IN(current).keys[i] * key_factor * value_in(ROWS(key_gains), 0, 0, i);
    }
    BARRIER();

    float log_decay = value_in(ROWS(decays), token, head, 0);
    float beta = value_in(ROWS(betas), token, head, 0);
    if (has_rows(ROWS(rates))) {
      const float time_step = softplus(log_decay + value_in(ROWS(step_bias), 0, head, 0));
      log_decay = time_step * value_in(ROWS(rates), 0, head, 0);
      beta = args.mode == kSelectiveScan ? time_step : sigmoid(beta);
    }
    const Rows states = ROWS(state);
    update_state(current, advanced(states.data, index_in(states, order_of(order, token, kOrderSource), head, 0), 4),
                 advanced(states.data, index_in(states, order_of(order, token, kOrderDestination), head, 0), 4), key_size, size,
                 parts, args.mode != kSelectiveScan, exp(log_decay), beta);

    float squares = 0;
    FOR_TASKS(i, size) {
      float y = args.number * sum_of_parts(current, parts, size, i);
      if (has_rows(ROWS(skips))) y += IN(current).values[i] * value_in(ROWS(skips), 0, head, 0);
      IN(current).values[i] = y;
      squares += y * y;
    }
    const float factor = rms_factor(group_sums, squares, size, args.limit);
    FOR_TASKS(i, size) {
      float y = IN(current).values[i];
      if (has_rows(ROWS(gain))) y = y * factor * value_in(ROWS(gain), 0, 0, i);
      if (has_rows(ROWS(gates))) y = gated(args.share, value_in(ROWS(gates), token, head, i), y, 0, 0);
      store_float(whole_row(result, args.result, token * heads + head), i, y);
    }
  }

  // A work-item advances the channels that it has read.
  if (!only_advances) advance_source(values, order, share);
#ifdef IS_LAST_TO_ARRIVE
  const bool advances_keys = has_rows(keys.filters) && share.begin < share.end &&
      IS_LAST_TO_ARRIVE(ROWS(arrivals).data, GROUP_ID / heads * key_heads + key_head, family);
#else
  const bool advances_keys = only_advances ? head == (args.mode == kDeltaRuleTiled ? key_head : key_head * family) : family == 1;
#endif
  if (advances_keys) {
    advance_source(queries, order, share);
    advance_source(keys, order, share);
  }
}
